package membership

import (
	"iter"
	"slices"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A roleRecord keeps the data apart, as the feed does, so that a grant does not copy it.
type roleRecord struct {
	role *pb.Role
	data string
}

func (r roleRecord) bytes() int {
	if r.role == nil {
		return 0
	}
	return overheadBytes*(1+len(r.role.Candidates)) + len(r.role.Name) + len(r.data)
}

func (r roleRecord) whole() *pb.Role {
	if r.data == "" {
		return r.role
	}
	role := CopyRole(r.role)
	role.Data = r.data
	return role
}

// Role returns the role with its data, or nil.
func (s *State) Role(name string) *pb.Role {
	record, _ := s.roles.Get(name)
	return record.whole()
}

// RoleCount is the number of roles, vacant ones included.
func (s *State) RoleCount() int { return s.roles.Len() }

// Roles yields the roles whose names have the prefix, with their data, in order of name from "from" on.
func (s *State) Roles(prefix, from string) iter.Seq[*pb.Role] { return s.RolesOf("", prefix, from) }

// RolesOf is Roles for those that a member stands for, or for all if the id is empty.
func (s *State) RolesOf(id, prefix, from string) iter.Seq[*pb.Role] {
	return func(yield func(*pb.Role) bool) {
		s.scanRoles(Filter{Candidate: id, Prefix: prefix}, from, func(r roleRecord) bool { return yield(r.whole()) })
	}
}

// scanRoles yields the roles that the filter chooses, in order of name from "from" on.
func (s *State) scanRoles(f Filter, from string, yield func(roleRecord) bool) {
	from = max(f.Prefix, from)
	visit := func(name string, r roleRecord) bool { return f.hasKey(name) && (!f.hasRole(r.role) || yield(r)) }
	var names iter.Seq[string]
	switch {
	case f.Candidate != "":
		names = s.rolesByCandidate.names(from, f.Candidate)
	case len(f.Groups) > 0:
		names = s.rolesByGroup.names(from, f.Groups...)
	default:
		s.roles.Ascend(from, visit)
		return
	}
	for name := range names {
		if record, _ := s.roles.Get(name); !visit(name, record) {
			return
		}
	}
}

// Candidacy returns the member's candidacy for the role, or nil.
func Candidacy(role *pb.Role, id string) *pb.Candidate {
	if i := slices.IndexFunc(role.GetCandidates(), func(c *pb.Candidate) bool { return c.MemberId == id }); i >= 0 {
		return role.Candidates[i]
	}
	return nil
}

func (s *State) putRole(role *pb.Role) {
	old, _ := s.roles.Get(role.Name)
	s.replaceRole(role.Name, old, roleRecord{role, old.data})
}

func (s *State) putRoleData(d *pb.RoleData) {
	if old, ok := s.roles.Get(d.Role); ok {
		s.replaceRole(d.Role, old, roleRecord{old.role, d.Data})
	}
}

func (s *State) removeRole(name string) {
	old, _ := s.roles.Get(name)
	s.replaceRole(name, old, roleRecord{})
}

func (s *State) replaceRole(name string, old, next roleRecord) {
	s.bytes += next.bytes() - old.bytes()
	if before, after := old.role.GetPrimary(), next.role.GetPrimary(); before != after {
		s.countRole(before, -1)
		s.countRole(after, 1)
	}
	relist(s.rolesByCandidate, name, old.role.GetCandidates(), next.role.GetCandidates(), (*pb.Candidate).GetMemberId)
	relist(s.rolesByGroup, name, old.role.GetGroups(), next.role.GetGroups(), func(group string) string { return group })
	if next.role == nil {
		s.roles.Delete(name)
	} else {
		s.roles.Set(name, next)
	}
}

func (s *State) countRole(id string, delta int) {
	if record, ok := s.members.Get(id); ok {
		record.rolesHeld = max(0, record.rolesHeld+delta) // A filter may have hidden the grant.
		s.members.Set(id, record)
	}
}

// CopyRole returns a copy that shares the role's slices, which must not be modified in place.
func CopyRole(r *pb.Role) *pb.Role {
	return &pb.Role{
		Name: r.Name, Primary: r.Primary, Token: r.Token, Candidates: r.Candidates, Data: r.Data, Reason: r.Reason,
		Handover: r.Handover, Position: r.Position, HighestPosition: r.HighestPosition, Groups: r.Groups,
		Since: r.Since, SinceRevision: r.SinceRevision,
	}
}
