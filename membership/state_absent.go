package membership

import (
	"iter"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// An absence is an entry in the index of the members that are not alive. Those are what operators
// look for among many others; the living have no entry, so that registering costs nothing more.
type absence struct {
	state pb.MemberState
	id    string
}

func (a absence) less(b absence) bool { return a.state < b.state || a.state == b.state && a.id < b.id }

func (s *State) countAbsence(m *pb.Member, sign int) {
	switch {
	case m.State == pb.MemberState_MEMBER_STATE_ALIVE:
	case sign > 0:
		s.absent.Set(absence{m.State, m.Id})
	default:
		s.absent.Delete(absence{m.State, m.Id})
	}
}

// MembersIn is Members for those in one state. It walks the group or the state, whichever is shorter.
func (s *State) MembersIn(state pb.MemberState, group, from string) iter.Seq[*pb.Member] {
	members := s.Members(group, from)
	if state != pb.MemberState_MEMBER_STATE_ALIVE && (group == "" || s.absent.Len() < s.groupSize(group)) {
		members = func(yield func(*pb.Member) bool) {
			s.absent.Ascend(absence{state, from}, func(a absence) bool { return a.state == state && yield(s.Member(a.id)) })
		}
	}
	return func(yield func(*pb.Member) bool) {
		for m := range members {
			if m.State == state && (group == "" || m.Group == group) && !yield(m) {
				return
			}
		}
	}
}

func (s *State) groupSize(group string) (size int) {
	counts, _ := s.counts.Get(group)
	for _, count := range counts {
		size += int(count)
	}
	return size
}
