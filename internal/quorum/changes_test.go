package quorum_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/quorum"
	"github.com/rollcall/rollcall/internal/server"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

func TestAClusterOutgrowsAllItsFirstNodesUnderLoad(t *testing.T) {
	first := cluster(t, 1)[0]
	c, err := client.New(first.Listen)
	must(t, err)
	defer c.Close()
	member, err := c.Join(t.Context(), client.Member{ID: "writer"})
	must(t, err)
	view, err := c.View(t.Context())
	must(t, err)
	epoch := member.Epoch()

	var written int
	var gap time.Duration
	var writing sync.WaitGroup
	enough, stop := context.WithCancel(t.Context())
	defer writing.Wait()
	defer stop()
	writing.Go(func() {
		for ; enough.Err() == nil; written++ {
			began := time.Now()
			if err := member.Announce(t.Context(), client.Item{Key: fmt.Sprint(written)}); err != nil {
				t.Errorf("write %d: %v", written, err)
				return
			}
			gap = max(gap, time.Since(began))
		}
	})

	second, third := first.joiner(2, true).start(), first.joiner(3, true).start()
	first.settles(1, 2, 3)
	last, _ := first.joiner(4, false).start(), first.joiner(5, false).start()
	must(t, second.add(4))
	must(t, last.add(5))
	first.settles(1, 2, 3, 4, 5)
	for _, n := range []*node{first, second} {
		must(t, n.lead().remove(n.NodeID))
		n.stop()
	}
	last.settles(3, 4, 5)
	last.joiner(6, true).start().settles(3, 4, 5, 6)
	must(t, last.remove(3))
	third.stop()
	last.settles(4, 5, 6)

	stop()
	writing.Wait()
	status, err := c.Status(t.Context())
	must(t, err)
	must(t, view.WaitFor(t.Context(), status.Revision))
	if seen := len(slices.Collect(view.Items(""))); written == 0 || int(status.Items) != written || seen != written || member.Epoch() != epoch {
		t.Errorf("wrote %d items, of which %d are stored and %d in the view; epoch %d became %d", written, status.Items, seen, epoch, member.Epoch())
	}
	t.Logf("%d writes, the slowest of which took %v", written, gap)
}

// interruption has a leader stop at one step of a change: after it logs the intent, or before it
// logs the end.
type interruption struct {
	quorum.Records
	at      string
	reached chan struct{}
}

func (i *interruption) SaveRoster(ctx context.Context, lead *raftnode.Leadership, roster []byte, event string) error {
	hit := strings.HasPrefix(event, i.at)
	if !hit || i.at == "began" {
		if err := i.Records.SaveRoster(ctx, lead, roster, event); err != nil || !hit {
			return err
		}
	}
	close(i.reached)
	<-lead.Context().Done()
	return raftnode.ErrUnknownOutcome
}

func interruptible(t *testing.T, at string) ([]*node, <-chan struct{}) {
	nodes, i := founders(t, 3), &interruption{at: at, reached: make(chan struct{})}
	nodes[0].options = []server.Option{func(c *quorum.Config) { i.Records, c.Records = c.Records, i }}
	for _, n := range nodes {
		n.start(server.FoundAtOnce)
	}
	nodes[0].ready().lead()
	return nodes, i.reached
}

func await(t *testing.T, reached <-chan struct{}) {
	t.Helper()
	select {
	case <-reached:
	case <-time.After(patience):
		t.Fatal("the step was not reached")
	}
}

func TestTheNextLeaderFinishesAChange(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"began", "finished"} {
		t.Run("adding, stopped when it "+at, func(t *testing.T) {
			t.Parallel()
			nodes, reached := interruptible(t, at)
			nodes[1].joiner(4, false).start().ready()
			outcome := make(chan error, 1)
			go func() { outcome <- nodes[1].add(4) }()
			await(t, reached)
			nodes[0].stop()
			must(t, <-outcome)
			nodes[1].settles(1, 2, 3, 4)
			must(t, nodes[1].add(4))
		})
		t.Run("removing, stopped when it "+at, func(t *testing.T) {
			t.Parallel()
			nodes, reached := interruptible(t, at)
			outcome := make(chan error, 1)
			go func() { outcome <- nodes[1].remove(3) }()
			await(t, reached)
			nodes[0].stop().options = nil
			// With node 1 down, the removal may rightly be given up; then it can be repeated.
			nodes[0].start().ready()
			if err := <-outcome; err != nil {
				t.Logf("the first try: %v", err)
			}
			eventually(t, func() error { return nodes[1].remove(3) })
			nodes[1].settles(1, 2)
		})
		t.Run("replacing, stopped when it "+at, func(t *testing.T) {
			t.Parallel()
			nodes, reached := interruptible(t, at)
			old := find(nodes[0].settles(1, 2, 3).Voters, 3).DirectoryId
			nodes[2].stop().wipe().start()
			await(t, reached)
			nodes[0].stop().options = nil
			nodes[0].start()
			nodes[1].until(func(d *pb.DescribeQuorumResponse) bool {
				return settled(d) && len(d.Voters) == 3 && find(d.Voters, 3).DirectoryId != old
			})
		})
	}
}

// stuckLearner returns a cluster that is adding node 4, which stopped before it could catch up.
func stuckLearner(t *testing.T) (survivor, learner *node) {
	nodes, reached := interruptible(t, "began")
	learner = nodes[1].joiner(4, true).start()
	await(t, reached)
	learner.stop()
	nodes[0].stop().options = nil
	nodes[0].start()
	nodes[1].until(func(d *pb.DescribeQuorumResponse) bool {
		return find(d.Observers, 4).GetStatus() == pb.ReplicaStatus_REPLICA_STATUS_CATCHING_UP &&
			strings.HasPrefix(d.PendingChange, "adding voter 4: copying the log, 0 of ")
	})
	return nodes[1], learner
}

func TestALearnerThatNeverCatchesUpIsDropped(t *testing.T) {
	t.Parallel()
	survivor, _ := stuckLearner(t)
	if answer, err := survivor.safeToStop(3); err != nil || answer.Safe {
		t.Errorf("during a change: %v, %v", answer, err)
	}
	survivor.settles(1, 2, 3)
	survivor.hasEvent("gave up adding voter 4: it has not answered")
}

func TestALearnerCatchesUpUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	survivor, learner := stuckLearner(t)
	_, err := survivor.transfer(nil)
	must(t, err)
	learner.Voter = false
	learner.start().settles(1, 2, 3, 4)
}

func TestRemovingALearnerCallsOffItsPromotion(t *testing.T) {
	t.Parallel()
	survivor, learner := stuckLearner(t)
	must(t, survivor.remove(4))
	learner.start().logs("was removed by an operator")
	survivor.settles(1, 2, 3)
}

func TestARemovedVoterStaysAnObserverUntilItIsAdded(t *testing.T) {
	t.Parallel()
	for name, down := range map[string]bool{"removed while it leads": false, "removed while it is down": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := cluster(t, 3)
			removed := nodes[2].lead()
			if down {
				removed.stop()
			}
			must(t, nodes[0].remove(3))
			must(t, nodes[0].remove(3))
			if !down {
				removed.until(func(d *pb.DescribeQuorumResponse) bool { return find(d.Observers, 3) != nil })
				removed.stop()
			}
			removed.Voters, removed.BootstrapServers, removed.Voter = "", nodes[0].Listen, true
			removed.start().ready().logs("controller voters add 3")
			removed.settles(1, 2)

			must(t, removed.add(3))
			removed.lead().settles(1, 2, 3)
		})
	}
}

func TestChangesThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	leader := nodes[0].lead()
	refused(t, leader.add(7), fault.NotFound, "no node with id 7", "--bootstrap-servers")
	refused(t, leader.remove(7), fault.NotFound, "the voters are 1, 2, 3")
	_, err := leader.safeToStop(7)
	refused(t, err, fault.NotFound, "no node 7")

	// Nothing has timed out yet when these are asked.
	leader.joiner(4, false).start().ready().stop()
	refused(t, leader.add(4), fault.Conflict, "cannot be reached")
	nodes[2].stop()
	refused(t, leader.remove(2), fault.Conflict, "1 of 2 voters alive", "down or behind: 3")
	_, err = leader.transfer(new(int32(3)))
	refused(t, err, fault.Conflict, "voter 3 is down")
	leader.settles(1, 2, 3)

	must(t, leader.remove(3))
	must(t, leader.remove(2))
	refused(t, leader.remove(1), fault.Conflict, "only voter")
	leader.settles(1)
}

func TestARollingRestartIsSafeOneVoterAtATime(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	for i, n := range nodes {
		next := nodes[(i+1)%3]
		eventually(t, func() error {
			answer, err := next.safeToStop(n.NodeID)
			return expect(answer.GetSafe(), "got %v, %v", answer, err)
		})
		n.stop()
		if answer, err := next.safeToStop(next.NodeID); err != nil || answer.Safe || !strings.Contains(answer.Reason, fmt.Sprint("down or behind: ", n.NodeID)) {
			t.Fatalf("with node %d stopped: %v, %v", n.NodeID, answer, err)
		}
		n.start()
	}
}

func TestLeadershipMovesOnce(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	before := nodes[0].lead().settles(1, 2, 3)
	moved, err := nodes[1].transfer(nil)
	must(t, err)
	if d := nodes[0].settles(1, 2, 3); moved.LeaderId == 1 || moved.Term <= before.Term || d.Term == moved.Term && d.LeaderId != moved.LeaderId {
		t.Fatalf("from %v, the transfer answered %v, and the quorum is %v", before, moved, d)
	}
	if again, err := nodes[0].transfer(&moved.LeaderId); err != nil || again.LeaderId != moved.LeaderId {
		t.Fatalf("naming the leader gave %v, %v", again, err)
	}
}

func TestDescribeShowsEveryNode(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	nodes = append(nodes, nodes[0].lead().joiner(4, false).start())
	d := nodes[1].until(func(d *pb.DescribeQuorumResponse) bool {
		return d.FailuresTolerated == 1 && len(d.Observers) == 1 && !slices.ContainsFunc(slices.Concat(d.Voters, d.Observers), func(r *pb.Replica) bool {
			return r.Version == "" || r.Lag != 0 || r.LogEnd == 0 || !r.Reachable || r.LastFetch == nil || r.LastCaughtUp == nil
		})
	})
	for _, n := range nodes {
		identity, err := raftnode.ReadIdentity(n.DataDir)
		must(t, err)
		status := pb.ReplicaStatus_REPLICA_STATUS_FOLLOWER
		switch n.NodeID {
		case d.LeaderId:
			status = pb.ReplicaStatus_REPLICA_STATUS_LEADER
		case 4:
			status = pb.ReplicaStatus_REPLICA_STATUS_OBSERVER
		}
		if r := find(slices.Concat(d.Voters, d.Observers), n.NodeID); r.DirectoryId != identity.Directory || r.Address != n.Listen || r.Status != status {
			t.Errorf("node %d is shown as %v", n.NodeID, r)
		}
	}
	if d.Voters[0].Id != d.LeaderId || d.CommitIndex == 0 || d.MaxFollowerLag != 0 {
		t.Errorf("got %v", d)
	}

	nodes[2].stop()
	nodes[3].stop()
	_, err := call(nodes[0], pb.NewMembersClient, pb.MembersClient.Register, &pb.RegisterRequest{Id: "m", Incarnation: "secret"})
	must(t, err)
	nodes[0].until(func(d *pb.DescribeQuorumResponse) bool {
		down := find(d.Voters, 3)
		return !down.Reachable && down.Lag > 0 && d.MaxFollowerLag == down.Lag && d.MaxFollowerLagTime.AsDuration() > 0 &&
			d.FailuresTolerated == 0 && !find(d.Observers, 4).GetReachable()
	})
}
