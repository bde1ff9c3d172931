package raftnode

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestALoneVoterLeadsAndKeepsItsStateAcrossARestart(t *testing.T) {
	c := found(t, 1, steady)
	s, l := c.leader()
	result, err := l.Apply(t.Context(), []byte("first"))
	if result != 1 || err != nil {
		t.Fatalf("got %v, %v; want 1", result, err)
	}
	wantError(t, s.Bootstrap([]ID{s.id}), ErrBootstrapped)
	s.stop()
	wantError(t, s.Err(), ErrClosed)
	wantError(t, s.ReadBarrier(t.Context()), ErrClosed)
	if s.Status().IsLeader || s.Leadership() != nil {
		t.Fatal("a stopped node claims to lead")
	}
	s.start()
	agree(t, 1, s)
}

func TestCommandsShareEntriesAndReachEveryNode(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	write(t, l, 5000, 16)
	// No read asks for it, so only commit notices can bring the last entry.
	eventually(t, "followers apply everything", func() bool {
		return !slices.ContainsFunc(c.servers, func(s *server) bool { return s.ledger.read().Count < 5000 })
	})
	agree(t, 5000, c.servers...)
	if entries, _ := leader.ledger.counters(); entries > 2500 {
		t.Fatalf("5000 commands took %d entries", entries)
	}
	for _, s := range c.servers {
		eventually(t, "the node has caught up", func() bool { return s.Status().CaughtUp })
		got := s.Status()
		if got.Leader != leader.id || got.Term != l.Term() || !got.InTouch || !got.IsVoter || got.IsLeader != (s == leader) {
			t.Fatalf("node %d: %+v", s.number, got)
		}
	}
}

func TestTheLargestCommandIsReplicatedAndALargerOneRefused(t *testing.T) {
	c := found(t, 3, steady)
	_, l := c.leader()
	write(t, l, 2, MaxCommandBytes)
	_, err := l.Apply(t.Context(), make([]byte, MaxCommandBytes+1))
	wantError(t, err, ErrTooLarge)
	agree(t, 2, c.servers...)
}

func TestAKilledLeaderIsReplacedWithoutAnyTimeout(t *testing.T) {
	c := found(t, 3, steady)
	for i := range 4 {
		old, l := c.leader()
		write(t, l, 10, 16)
		agree(t, 10*(i+1), c.servers...)
		old.kill()
		agree(t, 10*(i+1), c.running()...)
		old.start()
	}
}

func TestAFullRestartAtNewAddressesKeepsEveryWrite(t *testing.T) {
	c := found(t, 3, steady)
	_, l := c.leader()
	write(t, l, 100, 16)
	for _, s := range c.servers {
		s.kill()
	}
	first := c.servers[0]
	first.boot()
	if s := first.Status(); s.CaughtUp || s.HasLeader || !s.IsVoter || !s.HasState {
		t.Fatalf("a restarted node that has heard from nobody has status %+v", s)
	}
	// The first node is told nothing, and learns addresses from those who call it.
	c.servers[1].boot()
	c.servers[2].boot()
	for _, s := range c.others(first) {
		for _, o := range c.servers {
			s.SetAddress(o.id, o.address)
		}
	}
	agree(t, 100, c.servers...)
	eventually(t, "the owner hears of a new address", func() bool {
		return slices.ContainsFunc(c.others(first), func(s *server) bool {
			address, _ := first.learned.Load(s.id)
			return address == s.address && first.Address(s.id) == s.address
		})
	})
}

func TestAStoppedLeaderHandsOverWithNoWriteInDoubt(t *testing.T) {
	c := found(t, 3, steady)
	old, l := c.leader()
	agree(t, 0, c.servers...)
	var writers sync.WaitGroup
	counts := make([]int, 8)
	for i := range counts {
		writers.Go(func() {
			for {
				if _, err := l.Apply(t.Context(), []byte("x")); err != nil {
					if !errors.Is(err, ErrNotLeader) {
						t.Error(err)
					}
					return
				}
				counts[i]++
			}
		})
	}
	eventually(t, "writes flow", func() bool { return old.ledger.read().Count > 50 })
	old.stop()
	writers.Wait()
	total := 0
	for _, n := range counts {
		total += n
	}
	agree(t, total, c.running()...)
}

func TestASilentLeaderIsReplacedAndServesNothingStale(t *testing.T) {
	c := found(t, 3, time.Second)
	old, l := c.leader()
	write(t, l, 3, 16)
	c.isolate(old)
	lost := make(chan error, 1)
	l.Propose([]byte("lost"), false, func(_ any, err error) { lost <- err })
	wantError(t, l.Confirm(within(t, 100*time.Millisecond)), ErrNoLeader)
	_, next := c.leader(old)
	write(t, next, 2, 16)
	wantError(t, old.ReadBarrier(within(t, 100*time.Millisecond)), ErrNoLeader)
	eventually(t, "the old leader knows that it is out of touch", func() bool { return !old.Status().InTouch })
	c.heal()
	wantError(t, <-lost, ErrUnknownOutcome)
	agree(t, 5, c.servers...)
	_, err := l.Apply(t.Context(), []byte("late"))
	wantError(t, err, ErrNotLeader)
	wantError(t, l.Confirm(t.Context()), ErrNotLeader)
}

func TestAFollowerThatMissedManyCommandsCatchesUpBySnapshot(t *testing.T) {
	c := newCluster(t, steady)
	c.padding = 5 << 20
	leader, l := c.found(3).leader()
	away := c.others(leader)[0]
	agree(t, 0, away)
	missed := away.Status().LastIndex + 1
	away.kill()
	write(t, l, 100_000, 8)
	eventually(t, "the log is trimmed", func() bool { return leader.store.first() > missed })
	away.start()
	agree(t, 100_000, c.servers...)
	if _, restores := away.ledger.counters(); restores == 0 {
		t.Fatal("the follower restored no snapshot")
	}
	write(t, l, 1, 8)
	away.kill()
	away.start()
	agree(t, 100_001, c.servers...)
}
