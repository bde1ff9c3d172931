//go:build linux

package wide

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	alive = pb.MemberState_MEMBER_STATE_ALIVE
	dead  = pb.MemberState_MEMBER_STATE_DEAD
	left  = pb.MemberState_MEMBER_STATE_LEFT

	incarnation = "wide"
	// lease outlasts a run. So no member needs to beat, and a timing holds only the feature's own work.
	lease = time.Hour
	// smallGroup has the first two members at any size, and largeGroup grows with the record.
	smallGroup, largeGroup = "pair", "large"
)

// A member has two items. Some also hold a role.
type member struct {
	id, address, group, role string
	labels                   map[string]string
	state                    pb.MemberState
}

func (m member) keys() []string { return []string{"segment/" + m.id + "/a", "segment/" + m.id + "/b"} }

// A record is what a cluster is filled with, in order of id. The queries with small answers ask about its probe.
type record struct {
	members []member
	probe   member
}

// newRecord makes a record in which one member has left and every fifth has a role.
//
// An even one has ten groups of living members with two labels. A skewed one has half of its members
// in one group and the rest in pairs, ids in several scripts, 60 labels on every fiftieth, and 40% dead.
func newRecord(t testing.TB, shape string, size int) record {
	if shape != "even" && shape != "skewed" || size < 10 {
		t.Fatalf("there is no %s record of %d members; the shapes are even and skewed, from 10 members up", shape, size)
	}
	members := make([]member, size)
	for i := range members {
		m := member{id: fmt.Sprintf("store-%06d", i), address: fmt.Sprintf("10.%d.%d.%d:9000", i>>16, i>>8&255, i&255),
			group: fmt.Sprint("group-", i%10), labels: map[string]string{"zone": fmt.Sprint("zone-", i%3), "version": "1.4.2"}, state: alive}
		if i%10 == 3 {
			m.group = largeGroup
		}
		if shape == "skewed" {
			skew(&m, i)
		}
		switch {
		case i < 2:
			m.group = smallGroup
		case i == size-1:
			m.state = left
		}
		if i%5 == 0 {
			m.role = "shard/" + m.id
		}
		members[i] = m
	}
	r := record{members: members, probe: members[0]}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.id, b.id) })
	return r
}

func skew(m *member, i int) {
	m.id = fmt.Sprintf("%s-%08x", []string{"склад", "倉庫", "entrepôt/🗄", "s"}[i%4], uint32(i+1)*2654435761)
	if m.group = largeGroup; i%2 == 0 {
		m.group = fmt.Sprint("équipe-", i/4)
	}
	for label := 0; i%50 == 7 && label < 58; label++ {
		m.labels[fmt.Sprint("example.com/label-", label)] = fmt.Sprintf("\"värde\" %d", i)
	}
	if i%5 >= 3 {
		m.state = dead
	}
}

// pick returns the names that the members give, sorted.
func (r record) pick(names func(member) []string) (all []string) {
	for _, m := range r.members {
		all = append(all, names(m)...)
	}
	slices.Sort(all)
	return all
}

// ids returns those of the members that pass, sorted.
func (r record) ids(pass func(member) bool) []string {
	return r.pick(func(m member) []string { return when(pass(m), m.id) })
}

func anyMember(member) bool { return true }

func when(condition bool, names ...string) []string {
	if !condition {
		return nil
	}
	return names
}

// enrol registers the member with all that it has, and sets it on the way to its state.
func (m member) enrol(ctx context.Context, to pb.MembersClient) (epoch uint64, err error) {
	timeout := lease
	if m.state == dead {
		timeout = 2 * time.Second
	}
	joined, err := to.Register(ctx, &pb.RegisterRequest{Id: m.id, Incarnation: incarnation, Address: m.address, Group: m.group, Labels: m.labels,
		SessionTimeout: durationpb.New(timeout)})
	if err != nil {
		return 0, err
	}
	announcement := &pb.AnnounceRequest{Id: m.id, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 1}
	for _, key := range m.keys() {
		announcement.Put = append(announcement.Put, &pb.Item{Key: key, Value: "bytes=1048576"})
	}
	if _, err = to.Announce(ctx, announcement); err == nil && m.role != "" {
		_, err = to.Campaign(ctx, &pb.CampaignRequest{Id: m.id, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 2, Role: m.role})
	}
	if err == nil && m.state == left {
		_, err = to.Leave(ctx, &pb.LeaveRequest{Id: m.id, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 3})
	}
	return joined.Epoch, err
}
