//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// A witness follows the feed into a state of its own, and fails the test if the feed goes back.
type witness struct {
	mu     sync.Mutex
	state  *membership.State
	resets int
}

// follow calls check, if there is one, with each complete state, one change at a time.
func follow(t testing.TB, cl *client.Client, check func(*membership.State) error) *witness {
	t.Helper()
	w := &witness{state: membership.NewState()}
	var building *membership.State
	background(t, func(ctx context.Context) {
		err := cl.Follow(ctx, nil, "", func(page *pb.FetchResponse) error {
			w.mu.Lock()
			defer w.mu.Unlock()
			if page.Reset_ {
				building = membership.NewState()
			}
			if building == nil {
				return w.apply(page, check)
			}
			for _, change := range page.Changes {
				building.Apply(change)
			}
			if page.Partial {
				return nil
			}
			if building.Advance(page.Revision); building.Revision() < w.state.Revision() {
				return fmt.Errorf("a reset went back from revision %d to %d", w.state.Revision(), building.Revision())
			}
			w.state, building = building, nil
			w.resets++
			return w.apply(&pb.FetchResponse{Revision: page.Revision}, check)
		})
		if ctx.Err() == nil {
			t.Errorf("following the feed: %v", err)
		}
	})
	w.await(t, 1)
	return w
}

func (w *witness) apply(page *pb.FetchResponse, check func(*membership.State) error) error {
	if check == nil {
		check = func(*membership.State) error { return nil }
	}
	for _, change := range page.Changes {
		if change.Revision <= w.state.Revision() {
			return fmt.Errorf("change %d came after revision %d", change.Revision, w.state.Revision())
		}
		w.state.Apply(change)
		if err := check(w.state); err != nil {
			return err
		}
	}
	if page.Revision < w.state.Revision() {
		return fmt.Errorf("a page went back from revision %d to %d", w.state.Revision(), page.Revision)
	}
	w.state.Advance(page.Revision)
	return check(w.state)
}

// await returns the state once it has reached the revision, and how many resets that took.
func (w *witness) await(t testing.TB, revision uint64) (state *membership.State, resets int) {
	t.Helper()
	await(t, fmt.Sprint("the feed to reach revision ", revision), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		state, resets = w.state.Freeze(), w.resets
		return t.Failed() || resets > 0 && state.Revision() >= revision
	})
	return state, resets
}

// wantCurrent checks that the witness comes to hold the cluster's items, and returns its resets.
func (w *witness) wantCurrent(t testing.TB, c *harness.Cluster) (resets int) {
	t.Helper()
	fresh := openView(t, c.Client("fresh"))
	defer fresh.Close()
	state, resets := w.await(t, fresh.Revision())
	if got, want := slices.Collect(state.Items("", client.Item{})), slices.Collect(fresh.Items("")); len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("the %d items that the feed gave differ from the cluster's %d", len(got), len(want))
	}
	return resets
}

func TestAFollowerThatMissedManyChangesCatchesUpBySnapshot(t *testing.T) {
	bothWaysAlone(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		leader, writer := c.Leader(), c.Client("writer").Conn()
		follower, m := c.Running(leader)[0], register(t, writer, "writer")
		reader := follow(t, clientOf(c, func() *harness.Node { return follower }), nil)
		follower.Pause()
		paused := time.Now()
		m.churn(t, writer, 100_000, 100)
		// The leader keeps its log for a follower that has only just fallen silent.
		time.Sleep(time.Until(paused.Add(3 * time.Second)))
		m.churn(t, writer, 1000, 10_000)
		follower.Resume()
		follower.Process().AwaitLog("snapshot installed")
		reader.wantCurrent(t, c)

		// It can start from that snapshot, and lead with it.
		follower.Kill()
		follower.Start()
		follower.AwaitReady()
		c.AwaitVoters(c.Nodes...)
		c.MustCLI("voters", "transfer", fmt.Sprint(follower.ID))
		m.churn(t, writer, 10, 10)
		reader.wantCurrent(t, c)
	})
}

func TestAReaderThatTurnsToANodeThatIsBehindDoesNotGoBack(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		leader := c.Leader()
		ahead, behind := c.Running(leader)[0], c.Running(leader)[1]
		m := register(t, leader.Conn(), "writer")
		for _, n := range c.Running(ahead) {
			c.Network.Reset("reader", n.Name)
		}
		reader := follow(t, c.Client("reader"), nil)
		for _, n := range c.Running(behind) {
			c.Network.Blackhole(n.Name, behind.Name)
		}
		revision, err := m.put(patient(t), leader.Conn(), "news", "")
		must(t, err)
		reader.await(t, revision)

		c.Network.Heal("reader", behind.Name)
		c.Network.Reset("reader", ahead.Name)
		_, err = m.put(patient(t), leader.Conn(), "later news", "")
		must(t, err)
		time.Sleep(1500 * time.Millisecond)
		c.Network.Heal(leader.Name, behind.Name)
		if resets := reader.wantCurrent(t, c); resets != 1 {
			t.Errorf("the reader was reset %d times", resets-1)
		}
	})
}

func TestReadersThatStopReadingCostNothingAndAreReset(t *testing.T) {
	bothWaysAlone(t, harness.Options{Voters: 1, Observers: 1}, func(t *testing.T, c *harness.Cluster) {
		node, writer := c.Node(2), c.Client("writer").Conn()
		m := register(t, writer, "writer")
		pinned := func() *client.Client { return clientOf(c, func() *harness.Node { return node }) }
		good, stuck := follow(t, pinned(), nil), follow(t, pinned(), nil)
		stuck.mu.Lock()
		release := sync.OnceFunc(stuck.mu.Unlock)
		defer release()

		const megabytes = 100
		m.churn(t, writer, megabytes*32, 16_000) // This fills the ring.
		before := node.Process().RSS()
		m.churn(t, writer, megabytes*64, 16_000)
		good.wantCurrent(t, c)
		if grown := (node.Process().RSS() - before) >> 20; grown > megabytes*3/4 && !harness.Race() {
			t.Errorf("the node grew by %d MiB while %d MiB went unread", grown, megabytes)
		}
		release()
		if resets := stuck.wantCurrent(t, c); resets != 2 {
			t.Errorf("a reader that fell out of the ring was reset %d times", resets-1)
		}
	})
}

func TestThousandsOfReadersGetDifferencesOnly(t *testing.T) {
	bothWaysAlone(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const readers, changes = 2000, 100
		writer, ctx := c.Client("writer").Conn(), patient(t)
		m := register(t, writer, "writer")
		streams := make([]pb.Cluster_FetchClient, readers)
		for _, n := range c.Nodes {
			n.AwaitReady()
		}
		inParallel(t, callers, readers, func(i int) (err error) {
			request := &pb.FetchRequest{Filter: &pb.Filter{Kinds: []pb.ChangeKind{client.KindItems}}}
			streams[i], err = c.Nodes[i%len(c.Nodes)].Cluster().Fetch(ctx, request)
			for page := (&pb.FetchResponse{Partial: true}); err == nil && page.Partial; {
				page, err = streams[i].Recv()
			}
			return err
		})
		m.churn(t, writer, changes, 1)
		inParallel(t, callers, readers, func(i int) error {
			for puts := 0; puts != changes; {
				page, err := streams[i].Recv()
				if err != nil {
					return err
				}
				for _, change := range page.Changes {
					puts += len(change.Items.GetPut())
				}
				if page.Reset_ || puts > changes {
					return fmt.Errorf("reader %d got more than the differences: %v", i, page)
				}
			}
			return nil
		})
	})
}

func TestAMovedItemIsNeverMissing(t *testing.T) {
	bothWays(t, harness.Options{Observers: 1}, func(t *testing.T, c *harness.Cluster) {
		servers := joinFleet(t, c, 2, client.Member{Group: "servers"}).members
		segment := client.Item{Key: "segment"}
		must(t, servers[0].Announce(patient(t), segment))
		served := func(state *membership.State) error {
			for range state.Serving(segment.Key) {
				return nil
			}
			return fmt.Errorf("nobody serves the item at revision %d", state.Revision())
		}
		witnesses := []*witness{follow(t, c.Client("reader"), served)}
		for _, n := range c.Nodes {
			witnesses = append(witnesses, follow(t, clientOf(c, func() *harness.Node { return n }), served))
		}
		view := openView(t, c.Client("view"))
		var moves atomic.Int64
		stop := background(t, func(ctx context.Context) {
			for i := 0; ctx.Err() == nil; i++ {
				err := servers[(i+1)%2].Announce(ctx, segment)
				if err == nil {
					err = errors.Join(servers[i%2].Drop(ctx, segment.Key), served(view.State()))
				}
				if moves.Add(1); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
		for range 4 {
			old, before := c.Leader(), moves.Load()
			old.Kill()
			await(t, "more moves", func() bool { return moves.Load() > before+30 })
			old.Start()
			old.AwaitReady()
		}
		stop()
		must(t, servers[0].Announce(patient(t), segment))
		must(t, servers[1].Announce(patient(t), segment))
		for _, w := range witnesses {
			w.wantCurrent(t, c)
		}
	})
}

func TestALargeStateIsSnapshottedAndSentWithNoElection(t *testing.T) {
	bothWaysAlone(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		items := 200_000
		if harness.Race() {
			items /= 2 // Still more than a snapshot is due after.
		}
		f := joinFleet(t, c, 10, client.Member{Group: "fleet"})
		term := status(t, f.reader).Term
		announceAll(t, f, items)
		view := openView(t, c.Client("view"))
		for _, n := range c.Nodes {
			await(t, "a snapshot on "+n.Name, func() bool { return metric(t, n, "rollcall_raft_snapshot_index") > 0 })
		}
		f.wantNoneSuspected(t)
		if now := status(t, f.reader).Term; now != term || view.State().ItemCount() != items {
			t.Errorf("the term went from %d to %d, and the view has %d items", term, now, view.State().ItemCount())
		}
	})
}
