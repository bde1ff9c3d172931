package raftnode

import (
	"testing"
	"time"
)

func TestAFollowerVouchesOnlyForItsOwnTermAndVote(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	follower := c.others(leader)[0]
	if got := leader.answerReadAtOnce(follower.id, l.Term()); !got.GetOk() || got.GetIndex() != leader.Status().CommitIndex {
		t.Fatalf("got %v, want the commit index at once", got)
	}
	if got := leader.answerReadAtOnce(follower.id, l.Term()+1); got != nil {
		t.Fatalf("a follower in a later term got %v", got)
	}

	c = found(t, 4, steady)
	leader, _ = c.leader()
	agree(t, 0, c.servers...)
	followers := c.others(leader)
	c.cut(leader, followers[1])
	c.cut(leader, followers[2])
	wantError(t, followers[0].ReadBarrier(within(t, 100*time.Millisecond)), ErrNoLeader)
	c.heal()
}

func TestFollowersApplyTheLastOfARunOfWritesUnasked(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	for range 20 {
		_, err := l.Apply(t.Context(), []byte("write"))
		must(t, err)
	}
	for _, s := range c.others(leader) {
		eventually(t, "the follower applies every write", func() bool { return s.ledger.read().Count == 20 })
	}
}
