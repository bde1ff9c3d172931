// Package model is the fault tests' own idea of the record. It is written from the public protocol
// alone, and shares no logic with the state machine that it judges.
package model

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxValueBytes is the length past which a value is kept as its checksum.
const maxValueBytes = 64

// A Member is what the guarantees say of one. Positions and times are outside them.
type Member struct {
	Group, Address                    string
	Epoch                             uint64
	State                             pb.MemberState
	Ready, Draining, Evicted, Dormant bool
}

// Live reports whether the member's epoch is running.
func (m Member) Live() bool {
	return m.State == pb.MemberState_MEMBER_STATE_ALIVE || m.State == pb.MemberState_MEMBER_STATE_SUSPECT
}

// A Role lists its candidates in order.
type Role struct {
	Primary, Data      string
	Token              uint64
	Candidates, Groups []string
}

// A Record is the state at one revision.
type Record struct {
	Revision uint64
	Members  map[string]Member
	// Items holds values by member and then key.
	Items map[string]map[string]string
	Roles map[string]Role
}

// New returns an empty record.
func New() *Record {
	return &Record{Members: map[string]Member{}, Items: map[string]map[string]string{}, Roles: map[string]Role{}}
}

// Clone returns a copy that changes apart.
func (r *Record) Clone() *Record {
	clone := &Record{Revision: r.Revision, Members: maps.Clone(r.Members), Items: maps.Clone(r.Items), Roles: maps.Clone(r.Roles)}
	for id, items := range clone.Items {
		clone.Items[id] = maps.Clone(items)
	}
	return clone
}

// Apply applies a change, or a part of a reset, in the order of its fields.
func (r *Record) Apply(c *pb.Change) {
	r.Revision = c.Revision
	for _, gone := range c.RemovedMembers {
		delete(r.Members, gone.Id)
		delete(r.Items, gone.Id)
	}
	for _, m := range c.Members {
		r.Members[m.Id] = Member{m.Group, m.Address, m.Epoch, m.State, m.Ready, m.Draining, m.Evicted, m.ItemsDormant}
	}
	r.applyItems(c.Items)
	for _, name := range c.RemovedRoles {
		delete(r.Roles, name)
	}
	for _, wire := range c.Roles {
		role := Role{Primary: wire.Primary, Token: wire.Token, Groups: wire.Groups, Data: r.Roles[wire.Name].Data}
		for _, candidate := range wire.Candidates {
			role.Candidates = append(role.Candidates, candidate.MemberId)
		}
		r.Roles[wire.Name] = role
	}
	for _, d := range c.RoleData {
		role := r.Roles[d.Role]
		role.Data = Short(d.Data)
		r.Roles[d.Role] = role
	}
}

func (r *Record) applyItems(c *pb.ItemChange) {
	if c.GetCleared() {
		delete(r.Items, c.MemberId)
	}
	for _, key := range c.GetDrop() {
		delete(r.Items[c.MemberId], key)
	}
	for _, it := range c.GetPut() {
		id := c.MemberId
		if id == "" {
			id = it.MemberId
		}
		if r.Items[id] == nil {
			r.Items[id] = map[string]string{}
		}
		r.Items[id][it.Key] = Short(it.Value)
	}
}

// Short returns a value as a Record keeps it.
func Short(value string) string {
	if len(value) <= maxValueBytes {
		return value
	}
	return fmt.Sprintf("%d bytes, crc %08x", len(value), crc32.ChecksumIEEE([]byte(value)))
}

// Roll describes a group's members in one line.
func (r *Record) Roll(group string) string {
	var roll []string
	for id, m := range r.Members {
		if m.Group == group {
			roll = append(roll, fmt.Sprintf("%s@%d:%d", id, m.Epoch, m.State))
		}
	}
	slices.Sort(roll)
	return strings.Join(roll, " ")
}

// Digest sums up a group's members, items and roles, or with no group the whole record.
func (r *Record) Digest(group string) (sum uint64) {
	add := func(fact ...any) { sum += uint64(crc32.ChecksumIEEE(fmt.Appendln(nil, fact...))) }
	for id, m := range r.Members {
		if group == "" || m.Group == group {
			add("member", id, m)
		}
	}
	for id, items := range r.Items {
		if group == "" || r.Members[id].Group == group {
			for key, value := range items {
				add("item", id, key, value)
			}
		}
	}
	for name, role := range r.Roles {
		if group == "" || slices.Contains(role.Groups, group) {
			add("role", name, role)
		}
	}
	return sum
}
