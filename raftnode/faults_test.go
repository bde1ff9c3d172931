package raftnode

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rollcall/rollcall/internal/sleep"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

func TestALeaderWithAHungDiskGivesWay(t *testing.T) {
	c := found(t, 3, time.Second)
	old, l := c.leader()
	old.disk.hang.Lock()
	release := sync.OnceFunc(old.disk.hang.Unlock)
	defer release()
	_, err := l.Apply(within(t, patience), []byte("stuck"))
	wantError(t, err, ErrUnknownOutcome)
	next, l := c.leader(old)
	result, err := l.Apply(t.Context(), []byte("next"))
	must(t, err)
	eventually(t, "the old leader names its disk and its successor", func() bool {
		s := old.Status()
		return s.DiskStalled && !s.IsLeader && s.HasLeader && s.Leader == next.id
	})
	release()
	agree(t, result.(int), c.servers...)
	eventually(t, "the disk is well again", func() bool { return !old.Status().DiskStalled })
}

func TestAnEntryThatOnlyFollowersSyncedIsNotAcknowledgedAndSplitsNoLogs(t *testing.T) {
	c := found(t, 3, steady)
	old, l := c.leader()
	eventually(t, "followers are level and idle", func() bool {
		return !slices.ContainsFunc(l.roster.Load().voting, func(r *replica) bool {
			return r.progress().MatchIndex < old.Status().LastIndex || len(r.sending) > 0
		})
	})
	before := old.Status()
	old.disk.hang.Lock()
	release := sync.OnceFunc(old.disk.hang.Unlock)
	defer release()
	outcome := make(chan error, 1)
	l.Propose([]byte("early"), false, func(_ any, err error) { outcome <- err })
	eventually(t, "a follower has the entry", func() bool {
		return slices.ContainsFunc(c.others(old), func(s *server) bool { return s.Status().LastIndex > before.LastIndex })
	})
	agree(t, 0, old)
	old.disk.err.Store(new(error(syscall.EIO)))
	release()
	wantError(t, <-outcome, ErrUnknownOutcome)
	old.stop()
	_, l = c.leader()
	old.start()
	write(t, l, 1, 16)
	agree(t, 2, c.servers...)
}

func TestAFullDiskStopsTheNodeWhichLaterRejoins(t *testing.T) {
	c := found(t, 3, steady)
	full, l := c.leader()
	agree(t, 0, c.servers...)
	full.disk.err.Store(new(error(syscall.ENOSPC)))
	_, err := l.Apply(t.Context(), []byte("x"))
	wantError(t, err, ErrUnknownOutcome)
	<-full.Done()
	wantError(t, full.Err(), syscall.ENOSPC)
	wantText(t, full.Err(), full.path)
	_, l = c.leader(full)
	result, err := l.Apply(t.Context(), []byte("y"))
	must(t, err)
	full.stop()
	full.start()
	agree(t, result.(int), c.servers...)
}

func TestAFailedTermWriteStopsTheNodeWithoutAVote(t *testing.T) {
	c := found(t, 2, steady)
	leader, l := c.leader()
	agree(t, 0, c.servers...)
	s := c.others(leader)[0]
	s.disk.err.Store(new(error(syscall.EIO)))
	answer := s.inbox.vote(t.Context(), leader.id, &peerv1.RaftVote{Term: l.Term() + 1, LastIndex: 99, LastTerm: l.Term(), Forced: true})
	if answer.GetOk() {
		t.Fatal("a vote that was not stored was granted")
	}
	wantError(t, s.Err(), syscall.EIO)
}

func TestAStateMachineErrorStopsTheNode(t *testing.T) {
	s, l := found(t, 1, steady).leader()
	_, err := l.Apply(t.Context(), []byte("poison"))
	wantError(t, err, ErrUnknownOutcome)
	wantError(t, s.Err(), errPoison)
}

func TestAFollowerCutOffFromTheLeaderCausesNoElection(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	agree(t, 0, c.servers...)
	s := c.others(leader)[0]
	s.kill()
	s.boot()
	c.cut(s, leader)
	other := c.others(s, leader)[0]
	s.SetAddress(other.id, other.address)
	s.elector.poll()
	must(t, l.Confirm(t.Context()))
	if got := s.raft.CurrentTerm(); got != l.Term() || s.raft.State() != raft.Follower {
		t.Fatalf("the follower is a %v in term %d", s.raft.State(), got)
	}
}

func TestALostElectionIsFollowedAtOnceByAnother(t *testing.T) {
	c := found(t, 3, steady)
	old, l := c.leader()
	agree(t, 0, c.servers...)
	behind, ahead := c.others(old)[0], c.others(old)[1]
	c.cut(old, behind)
	write(t, l, 1, 16)
	if !behind.elector.succeed(t.Context(), l.Term()) {
		t.Fatal("the follower did not campaign")
	}
	eventually(t, "the voter has heard the candidate", func() bool { return ahead.Status().Term > l.Term() })
	old.kill()
	c.heal()
	agree(t, 1, behind, ahead)
}

// The old leader's uncommitted entries end before, at and after the snapshot.
func TestASnapshotReplacesAnUncommittedTail(t *testing.T) {
	for _, beyond := range []int{-1, 0, 3} {
		c := found(t, 3, steady)
		old, _ := c.leader()
		agree(t, 0, c.servers...)
		old.kill()
		leader, l := c.leader()
		write(t, l, 3, 4<<20)
		eventually(t, "the log is trimmed", func() bool { return leader.store.first() > old.store.last.Load()+1 && !leader.snapshotDue() })
		snapshot := leader.Status().SnapshotIndex

		old.boot()
		var tail []*raft.Log
		for end := old.store.end(); int(end.index) < int(snapshot)+beyond; {
			end.index++
			tail = append(tail, &raft.Log{Index: end.index, Term: end.term, Data: encodeEntry(end.term, []proposal{{command: []byte("poison")}})})
		}
		if !old.inbox.follow(ID{}, old.raft.CurrentTerm(), tail...) {
			t.Fatal("the tail was refused")
		}
		c.introduce()
		write(t, l, 1, 16)
		agree(t, 4, c.servers...)
		if _, restores := old.ledger.counters(); restores != 1 || old.store.first() != snapshot {
			t.Fatalf("%d beyond: %d restores, and the log starts at %d, want 1 and %d", beyond, restores, old.store.first(), snapshot)
		}
	}
}

func TestASnapshotOfWhatAFollowerHasIsNotInstalled(t *testing.T) {
	c := found(t, 2, steady)
	leader, l := c.leader()
	write(t, l, 1, 16)
	at := leader.store.end()
	write(t, l, 1, 16)
	agree(t, 2, c.servers...)
	s := c.others(leader)[0]
	answer, err := s.inbox.install(t.Context(), leader.id, l.Term(), &snapshotSink{info: snapshotInfo{position: at}})
	if !answer.GetOk() || err != nil || s.store.first() != 1 {
		t.Fatalf("got %v, %v, and the log starts at %d", answer, err, s.store.first())
	}
	agree(t, 2, c.servers...)
}

func TestARepeatedAppendSucceedsAfterItsEntriesWereTrimmed(t *testing.T) {
	c := found(t, 2, steady)
	leader, l := c.leader()
	write(t, l, 1, 16)
	write(t, l, 1, 16)
	agree(t, 2, c.servers...)
	s := c.others(leader)[0]
	must(t, s.raft.Snapshot().Error())
	must(t, s.store.trim(s.Status().SnapshotIndex))
	write(t, l, 1, 16)
	var entries []*raft.Log
	for index := uint64(2); index <= leader.store.last.Load(); index++ {
		entries = append(entries, new(raft.Log))
		must(t, leader.store.GetLog(index, entries[index-2]))
		if answer, err := l.roster.Load().replicas[s.id].sendEntries(position{1, 1}, entries, 0); !answer.GetOk() {
			t.Fatalf("entries up to %d: got %v, %v", index, answer, err)
		}
	}
	agree(t, 3, c.servers...)
}

func TestAnEntryFromAnEarlierSpellIsVoid(t *testing.T) {
	s, l := found(t, 1, steady).leader()
	must(t, s.raft.Apply(encodeEntry(l.Term()-1, []proposal{{command: []byte("late")}}), 0).Error())
	if result, err := l.Apply(t.Context(), []byte("x")); result != 1 || err != nil {
		t.Fatalf("got %v, %v; want 1", result, err)
	}
}

func TestPeerCallsMeantForAnotherServerAreRefused(t *testing.T) {
	c := newCluster(t, steady)
	s := c.blank(1)
	caller := Identity{ID{2, "caller"}, "cluster", "history"}
	ping := func(from Identity, to ID) error {
		conn, err := dial(s.address)
		must(t, err)
		defer conn.Close()
		stream, err := peerv1.NewRaftClient(conn).Exchange(t.Context())
		must(t, err)
		_ = stream.Send(&request{Kind: &peerv1.RaftExchangeRequest_Greeting{Greeting: &peerv1.RaftGreeting{
			ClusterId: from.ClusterID, HistoryId: from.HistoryID, From: from.toWire(), To: to.toWire(), Address: c.blank(9).address,
		}}})
		req := pingRequest(&peerv1.RaftPing{Term: 5})
		req.Call = 1
		_ = stream.Send(req)
		_, err = stream.Recv()
		return err
	}
	refused := func(from Identity, to ID, cause string, reported bool) {
		t.Helper()
		wantText(t, ping(from, to), cause)
		got := s.refusal.Swap(nil)
		if (got != nil) != reported || reported && (got.From != from || got.Target != to) {
			t.Fatalf("%s: the owner was told %+v", cause, got)
		}
		if s.Status().Term != 0 || s.Address(from.ID) != "" {
			t.Fatalf("%s: the call had an effect", cause)
		}
	}
	refused(caller, s.id, "not joined", true)
	must(t, s.dir.Adopt("cluster", "history"))
	refused(caller, ID{3, s.id.Directory}, "not node 3", false)
	refused(caller, ID{1, "wiped"}, "directory", true)
	refused(Identity{caller.ID, "other", "history"}, s.id, "another cluster", true)
	refused(Identity{caller.ID, "cluster", "older"}, s.id, "another history", true)
	refused(Identity{}, s.id, "malformed", false)
	must(t, ping(caller, s.id))
}

// A write's result is its ordinal, so a read must count at least the highest
// result acknowledged before it began, and no result may come twice.
func TestReadsAndWritesStayLinearizableThroughFaults(t *testing.T) {
	const seed = 1
	random := rand.New(rand.NewPCG(seed, seed))
	c := found(t, 3, 100*time.Millisecond)
	var acknowledged, reads atomic.Int64
	var seen sync.Map
	var clients sync.WaitGroup
	use := func(s *server) {
		n, m := s.Node, s.ledger
		clients.Go(func() {
			for n.Err() == nil {
				changed := n.Changed()
				l := n.Leadership()
				if l == nil {
					sleep.Unless(n.ctx, never, changed)
					continue
				}
				if result, err := l.Apply(n.ctx, make([]byte, 20<<10)); err == nil {
					if _, twice := seen.LoadOrStore(result, true); twice {
						t.Errorf("two writes got result %v", result)
					}
					for was := acknowledged.Load(); was < int64(result.(int)); was = acknowledged.Load() {
						acknowledged.CompareAndSwap(was, int64(result.(int)))
					}
				}
			}
		})
		clients.Go(func() {
			for floor := int64(0); n.ReadBarrier(t.Context()) == nil; floor = acknowledged.Load() {
				if got := int64(m.read().Count); got < floor {
					t.Errorf("a read saw %d writes after %d were acknowledged", got, floor)
				}
				reads.Add(1)
				time.Sleep(time.Millisecond)
			}
		})
	}
	progress := func() {
		writes, read := acknowledged.Load(), reads.Load()
		eventually(t, "reads and writes go on", func() bool { return acknowledged.Load() > writes+25 && reads.Load() > read+10 })
	}
	for _, s := range c.servers {
		use(s)
	}
	defer func() {
		for _, s := range c.servers {
			s.kill()
		}
		clients.Wait()
	}()
	for range 16 {
		victim, l := c.leader()
		if random.IntN(3) == 0 {
			victim = c.others(victim)[0]
		}
		switch random.IntN(3) {
		case 0:
			victim.kill()
			progress()
			victim.start()
			use(victim)
		case 1:
			c.isolate(victim)
			progress()
			c.heal()
		case 2:
			if err := l.Transfer(t.Context(), ID{}); err != nil && !errors.Is(err, ErrNoSuccessor) {
				wantError(t, err, ErrNotLeader)
			}
		}
		progress()
	}
}
