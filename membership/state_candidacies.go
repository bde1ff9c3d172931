package membership

import (
	"iter"
	"strings"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A candidacy is an entry in the index of the roles that each member stands for.
type candidacy struct{ member, role string }

func (a candidacy) less(b candidacy) bool {
	if order := strings.Compare(a.member, b.member); order != 0 {
		return order < 0
	}
	return a.role < b.role
}

// indexCandidates follows a role from one list of candidates to the next. Most changes add, remove
// or move one, so it passes over the start and the end that the two share.
func (s *State) indexCandidates(role string, old, next []*pb.Candidate) {
	for len(old) > 0 && len(next) > 0 && old[0].MemberId == next[0].MemberId {
		old, next = old[1:], next[1:]
	}
	for len(old) > 0 && len(next) > 0 && old[len(old)-1].MemberId == next[len(next)-1].MemberId {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	for _, c := range old {
		if len(next) > 0 && c.MemberId == next[0].MemberId {
			next = next[1:]
		} else {
			s.candidacies.Delete(candidacy{c.MemberId, role})
		}
	}
	for _, c := range next {
		s.candidacies.Set(candidacy{c.MemberId, role})
	}
}

// RolesOf is Roles for those that a member stands for, or for all if the id is empty.
func (s *State) RolesOf(id, prefix, from string) iter.Seq[*pb.Role] {
	return func(yield func(*pb.Role) bool) {
		s.scanRolesOf(id, prefix, from, func(r roleRecord) bool { return yield(r.whole()) })
	}
}

func (s *State) scanRolesOf(id, prefix, from string, yield func(roleRecord) bool) {
	if id == "" {
		s.scanRoles(prefix, from, yield)
		return
	}
	s.candidacies.Ascend(candidacy{id, max(prefix, from)}, func(c candidacy) bool {
		if c.member != id || !strings.HasPrefix(c.role, prefix) {
			return false
		}
		record, _ := s.roles.Get(c.role)
		return yield(record)
	})
}
