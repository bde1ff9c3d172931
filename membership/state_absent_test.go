package membership

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestMembersInAStateAreThoseThatAScanFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := busyWorld(t)
		var states []*State
		for range 60 {
			act(t, w)
			states = append(states, w.machine.State().Freeze())
		}
		group, from := rapid.SampledFrom([]string{"", "g", "none"}).Draw(t, "group"), rapid.SampledFrom([]string{"", "b"}).Draw(t, "from")
		for _, s := range states {
			for wanted := pb.MemberState_MEMBER_STATE_ALIVE; wanted <= pb.MemberState_MEMBER_STATE_LEFT; wanted++ {
				want := slices.DeleteFunc(slices.Collect(s.Members(group, from)), func(m *pb.Member) bool { return m.State != wanted })
				if got := slices.Collect(s.MembersIn(wanted, group, from)); !slices.Equal(got, want) {
					t.Fatalf("%v: got %v, want %v", wanted, got, want)
				}
			}
			if want := s.MemberCount() - len(slices.Collect(s.MembersIn(pb.MemberState_MEMBER_STATE_ALIVE, "", ""))); s.absent.Len() != want {
				t.Fatalf("the index has %d entries for %d members that are not alive", s.absent.Len(), want)
			}
		}
	})
}
