package client

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func routingState() *membership.State {
	state := membership.NewState()
	add := func(id, key string, edit func(*pb.Member), offset ...int64) {
		m := &pb.Member{Id: id, Group: "store", State: pb.MemberState_MEMBER_STATE_ALIVE, Ready: true}
		for _, at := range offset {
			m.Positions = map[string]int64{"offset": at}
		}
		edit(m)
		state.Apply(&pb.Change{Members: []*pb.Member{m}, Items: &pb.ItemChange{MemberId: id, Put: []*pb.Item{{Key: key}}}})
	}
	well := func(*pb.Member) {}
	in := func(s pb.MemberState) func(*pb.Member) { return func(m *pb.Member) { m.State = s } }
	add("a", "k", well, 90)
	add("b", "k", well, 100)
	add("c", "k", well, 95)
	add("d", "k", well)
	add("e", "k", in(pb.MemberState_MEMBER_STATE_SUSPECT), 100)
	add("f", "k2", in(pb.MemberState_MEMBER_STATE_SUSPECT), 5)
	add("g", "k2", in(pb.MemberState_MEMBER_STATE_DEAD), 50)
	add("h", "k2", in(pb.MemberState_MEMBER_STATE_LEFT))
	add("i", "k2", func(m *pb.Member) { m.Ready = false })
	add("j", "k2", func(m *pb.Member) { m.Draining = true })
	add("k", "k2", func(m *pb.Member) { m.Evicted = true })
	add("l", "k2", func(m *pb.Member) { m.ItemsDormant = true })
	add("m", "far", func(m *pb.Member) { m.Group = "cache" }, math.MinInt64)
	add("n", "far", func(m *pb.Member) { m.Group = "cache" }, math.MaxInt64)
	role := func(name, primary string, highest int64, ids ...string) {
		r := &pb.Role{Name: name, Primary: primary, Position: "offset", HighestPosition: highest}
		for _, id := range ids {
			r.Candidates = append(r.Candidates, &pb.Candidate{MemberId: id})
		}
		state.Apply(&pb.Change{Roles: []*pb.Role{r}})
	}
	role("shard", "a", 0, "d", "c", "b", "a")
	role("shaky", "e", 0, "e", "c")
	role("vacant", "", 200, "b")
	return state
}

func TestRoute(t *testing.T) {
	const k2 = "g is dead; h has left; i is not ready; j is draining; k is evicted; l has not restored its items"
	state := routingState()
	for name, c := range map[string]struct {
		query           Query
		members, passed string
	}{
		"a group":                         {Query{Group: "cache"}, "m n", ""},
		"a key, and not its extensions":   {Query{Key: "k"}, "a b c d", "e is suspect"},
		"a key in another group":          {Query{Key: "k", Group: "cache"}, "", ""},
		"suspect ones if none is alive":   {Query{Key: "k2"}, "f (suspect)", k2},
		"the limit on lag is inclusive":   {Query{Key: "k", Position: "offset", MaxLag: 5}, "b c", `a lags by 10, and the limit is 5; d has not reported the position "offset"; e is suspect`},
		"the dead set the mark too":       {Query{Key: "k2", Position: "offset", MaxLag: 44}, "", strings.Replace(k2, "; h", "; f lags by 45, and the limit is 44; h", 1)},
		"lag does not overflow":           {Query{Key: "far", Position: "offset", MaxLag: math.MaxInt64}, "n", "m lags by 18446744073709551615, and the limit is 9223372036854775807"},
		"a role is its primary":           {Query{Role: "shard"}, "a", "b is a standby; c is a standby; d is a standby"},
		"standbys follow by lag":          {Query{Role: "shard", Standbys: true}, "a b c d", ""},
		"lag applies to the primary too":  {Query{Role: "shard", Standbys: true, Position: "offset"}, "b", `a lags by 10, and the limit is 0; c lags by 5, and the limit is 0; d has not reported the position "offset"`},
		"a suspect primary alone":         {Query{Role: "shaky"}, "e (suspect)", "c is a standby"},
		"a standby before a suspect":      {Query{Role: "shaky", Standbys: true}, "c", "e is suspect"},
		"the role's highest position":     {Query{Role: "vacant", Standbys: true, Position: "offset", MaxLag: 99}, "", "b lags by 100, and the limit is 99"},
		"a key and a role must both hold": {Query{Key: "far", Role: "shard"}, "", "n is not a candidate for the role; m is not a candidate for the role"},
		"an unknown role":                 {Query{Role: "none"}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			routing := Route(state, c.query)
			var members, passed []string
			for _, m := range routing.Members {
				members = append(members, m.Id)
			}
			if routing.Suspect {
				members = append(members, "(suspect)")
			}
			for _, p := range routing.Passed {
				passed = append(passed, fmt.Sprint(p.Member.Id, " ", p.Reason))
			}
			if got := strings.Join(members, " "); got != c.members {
				t.Errorf("members = %q, want %q", got, c.members)
			}
			if got := strings.Join(passed, "; "); got != c.passed {
				t.Errorf("passed = %q, want %q", got, c.passed)
			}
		})
	}
}
