package raftnode

import (
	"slices"
	"testing"
	"time"
)

func join(t *testing.T, leader *server, l *Leadership, s *server) {
	t.Helper()
	must(t, l.AddLearner(t.Context(), s.id, leader.Configuration().Index))
	eventually(t, "the learner has caught up", func() bool { return !l.Progress()[s.id].LastCaughtUp.IsZero() })
	must(t, l.Promote(t.Context(), s.id, leader.Configuration().Index))
}

func TestAQuorumGrowsAndItsLeaderRemovesItself(t *testing.T) {
	c := found(t, 1, steady)
	first, l := c.leader()
	write(t, l, 10, 16)
	second, third := c.add(), c.add()
	if s := second.Status(); s.InConfiguration || s.HasLeader || s.HasState {
		t.Fatalf("a node that nobody added has status %+v", s)
	}
	join(t, first, l, second)
	join(t, first, l, third)
	agree(t, 10, c.servers...)
	must(t, l.Remove(t.Context(), first.id, first.Configuration().Index))
	next, l := c.leader(first)
	if got := next.Configuration().Voters; !slices.Equal(got, []ID{second.id, third.id}) || first.Status().InConfiguration {
		t.Fatalf("voters are %v, and the first node has status %+v", got, first.Status())
	}
	write(t, l, 1, 16)
	join(t, next, l, first)
	agree(t, 11, c.servers...)
}

func TestARemovedNodeFindsOutAndCanBeAddedAgain(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	for i, whileDown := range []bool{false, true} {
		s := c.others(leader)[0]
		agree(t, i, c.servers...)
		if whileDown {
			s.kill()
		}
		must(t, l.Remove(t.Context(), s.id, leader.Configuration().Index))
		write(t, l, 1, 16)
		if whileDown {
			s.start()
		}
		eventually(t, "the node knows that it was removed", func() bool { return !s.Status().InConfiguration })
		join(t, leader, l, s)
		eventually(t, "the node votes again", func() bool { return s.Status().IsVoter })
	}
	agree(t, 2, c.servers...)
	must(t, l.Context().Err())
}

func TestBadChangesAreRefusedAndChangeNothing(t *testing.T) {
	c := found(t, 1, steady)
	s, l := c.leader()
	absent, before := ID{7, "absent"}, s.Configuration()
	wantError(t, l.AddLearner(t.Context(), absent, 0), ErrConfigurationChanged)
	wantError(t, l.AddLearner(t.Context(), absent, before.Index+1), ErrConfigurationChanged)
	wantText(t, l.AddLearner(t.Context(), ID{Node: 7}, before.Index), "directory id")
	wantText(t, l.Promote(t.Context(), absent, before.Index), "learner")
	wantText(t, l.Remove(t.Context(), s.id, before.Index), "only voter")
	wantError(t, l.Transfer(t.Context(), ID{}), ErrNoSuccessor)
	wantError(t, l.Transfer(t.Context(), absent), ErrNoSuccessor)
	if got := s.Configuration(); got.Index != before.Index {
		t.Fatalf("the configuration became %+v", got)
	}
	must(t, l.AddLearner(t.Context(), absent, before.Index))
	write(t, l, 1, 16) // An absent learner costs no quorum.
}

func TestALearnerCannotConfirmALeader(t *testing.T) {
	c := found(t, 2, steady)
	leader, l := c.leader()
	voter, learner := c.others(leader)[0], c.add()
	must(t, l.AddLearner(t.Context(), learner.id, leader.Configuration().Index))
	agree(t, 0, c.servers...)
	c.cut(leader, voter)
	wantError(t, l.Confirm(within(t, 100*time.Millisecond)), ErrNoLeader)
	wantError(t, learner.ReadBarrier(within(t, 100*time.Millisecond)), ErrNoLeader)
	c.heal()
	agree(t, 0, c.servers...)
}

func TestLeadershipGoesToTheNamedVoter(t *testing.T) {
	c := found(t, 3, steady)
	for i := range 6 {
		old, l := c.leader()
		write(t, l, 1, 16)
		want := c.others(old)[i%2]
		must(t, l.Transfer(t.Context(), want.id))
		if got, _ := c.leader(); got != want {
			t.Fatalf("node %d leads, want %d", got.number, want.number)
		}
		agree(t, i+1, c.servers...)
	}
}

func TestHandoversToASilentVoterLeaveTheLeaderWorking(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	silent := c.others(leader)[0]
	c.isolate(silent)
	for range 3 {
		write(t, l, 1, 16)
		wantError(t, l.Transfer(within(t, 50*time.Millisecond), silent.id), ErrNoSuccessor)
	}
	write(t, l, 1, 16)
	c.heal()
	agree(t, 4, c.servers...)
}

func TestTheLoserOfAnElectionCanTakeOver(t *testing.T) {
	c := found(t, 3, steady)
	old, l := c.leader()
	agree(t, 0, c.servers...)
	winner, loser := c.others(old)[0], c.others(old)[1]
	c.isolate(loser)
	if !loser.elector.succeed(t.Context(), l.Term()) {
		t.Fatal("the node did not campaign")
	}
	must(t, l.Transfer(t.Context(), winner.id))
	_, l = c.leader(old)
	c.heal()
	write(t, l, 1, 16)
	agree(t, 1, c.servers...)
	must(t, l.Transfer(t.Context(), loser.id))
	if got, _ := c.leader(); got != loser {
		t.Fatalf("node %d leads, want %d", got.number, loser.number)
	}
	agree(t, 1, c.servers...)
}

func TestAStaleOrderToCampaignIsIgnored(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	agree(t, 0, c.servers...)
	if c.others(leader)[0].elector.succeed(t.Context(), l.Term()-1) || leader.elector.succeed(t.Context(), l.Term()) {
		t.Fatal("a node campaigned")
	}
	must(t, l.Confirm(t.Context()))
}
