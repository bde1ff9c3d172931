//go:build linux

package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestAKilledMemberIsSuspectThenDeadAndAPausedOneRecovers(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		view, watcher := openView(t, c.Client("view")), watch(c)
		killed, paused := runMember(t, c, view, "killed"), runMember(t, c, view, "paused")
		epoch := view.Member("paused").Epoch
		killed.Kill()
		paused.Pause()

		record, _ := awaitVerdict(t, watcher, "killed", suspect)
		wantText(t, record.Reason, "connection broke")
		record, _ = awaitVerdict(t, watcher, "paused", suspect)
		wantText(t, record.Reason, "missed 3 beats")
		awaitState(t, view, "paused", suspect)
		paused.Resume()

		record, shown := awaitVerdict(t, watcher, "killed", dead)
		if silence := shown.Sub(record.LastHeard.AsTime()); silence < sessionTimeout {
			t.Errorf("dead after only %v of silence", silence)
		}
		if got := awaitState(t, view, "paused", alive).Epoch; got != epoch {
			t.Errorf("the paused member's epoch went from %d to %d", epoch, got)
		}
	})
}

func TestACutOffMemberDiesOnlyAfterItsLeaseAndReturnsWithItsItems(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		view := openView(t, c.Client("view"))
		m := join(t, c.Client("cut"), client.Member{ID: "cut", SessionTimeout: shortTimeout})
		must(t, m.Announce(patient(t), client.Item{Key: "shard"}))
		epoch := m.Epoch()
		c.Network.Blackhole("cut", harness.Anyone)
		for range view.Changes(patient(t)) {
			if view.Member("cut").GetState() == dead {
				break
			}
		}
		if lease := m.Lease(); lease > 0 || len(view.Serving("shard")) > 0 {
			t.Fatalf("with %v of its lease left, the member is %v", lease, view.Member("cut"))
		}
		c.Network.HealAll()
		await(t, "its items to be back in a new epoch", func() bool { return len(view.Serving("shard")) == 1 && m.Epoch() > epoch })
	})
}

func TestARunOfLeadersCannotKeepASilentMemberAlive(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		view := openView(t, c.Client("view"))
		p := runMember(t, c, view, "silent", "--session-timeout", "2s")
		c.Leader().Pause() // No leader sees its connection break.
		p.Kill()
		c.KillAll()
		for _, n := range c.Nodes {
			n.Start()
		}
		c.AwaitVoters(c.Nodes...)
		await(t, "its death, under leaders that each last less than its timeout", func() bool {
			time.Sleep(1100 * time.Millisecond)
			c.MustCLI("voters", "transfer")
			return view.Member("silent").State == dead
		})
	})
}

func TestMembersGetAroundConnectionsThatGoSilent(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		forgotten := joinFleet(t, c, 3, client.Member{Group: "forgotten", SessionTimeout: 3 * time.Second})
		detoured := joinFleet(t, c, 3, client.Member{Group: "detoured", SessionTimeout: 3 * time.Second})
		forgotten.reader = c.Client("reader")
		detoured.reader = forgotten.reader
		time.Sleep(2 * beatInterval)
		c.Network.Silence("forgotten", harness.Anyone)
		c.Network.Blackhole("detoured", c.Leader().Name)
		for end := time.Now().Add(3500 * time.Millisecond); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			for _, m := range slices.Concat(forgotten.members, detoured.members) {
				if m.Lease() == 0 {
					t.Fatalf("the lease of %s ran out", m.ID())
				}
			}
		}
		for _, f := range []*fleet{forgotten, detoured} {
			f.wantNoneDied(t)
			must(t, f.members[0].Announce(patient(t), client.Item{Key: "written"}))
		}
	})
}

func TestAFlappingMemberIsDamped(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		reader := c.Client("view")
		view := openView(t, reader)
		join(t, c.Client("flapper"), client.Member{ID: "flapper", HeartbeatInterval: 50 * time.Millisecond})
		const flaps = 8
		for range flaps {
			time.Sleep(500 * time.Millisecond)
			c.Network.Reset("flapper", harness.Anyone)
			awaitState(t, view, "flapper", suspect)
			c.Network.HealAll()
		}
		// Ten beats fit between two cuts, and the fourth flap asks for sixteen.
		verdicts := events(t, reader, "flapper", pb.EventKind_EVENT_KIND_SUSPECT)
		if len(verdicts) >= flaps-1 {
			t.Errorf("%d cuts gave %d verdicts: %v", flaps, len(verdicts), verdicts)
		}
		wantText(t, verdicts[len(verdicts)-1].Reason, "flaps")
		awaitState(t, view, "flapper", alive)
	})
}

func TestARestartedMemberWaitsForItsOldLeaseAndATwinIsRefused(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		reader := c.Client("view")
		view := openView(t, reader)
		flags := []string{"--session-timeout", shortTimeout.String(), "--address", "127.0.0.1:9001"}
		crashed := runMember(t, c, view, "m", flags...)
		first := view.Member("m").Epoch
		crashed.Kill()
		awaitState(t, view, "m", suspect)
		successor := runMember(t, c, view, "m", flags...)
		second, deaths := view.Member("m").Epoch, events(t, reader, "m", pb.EventKind_EVENT_KIND_DEAD)
		if len(deaths) != 1 || deaths[0].Revision <= first || deaths[0].Revision > second {
			t.Fatalf("between the epochs %d and %d, the deaths are %v", first, second, deaths)
		}

		wantFailure(t, c.CLI("run", "--id", "m", "--address", "127.0.0.1:9002"), 1, "127.0.0.1:9001")
		if m := view.Member("m"); m.Epoch != second || m.State != alive || !successor.Running() {
			t.Errorf("the holder is now %v", m)
		}
	})
}

func TestAFloodedLeaderDeclaresNobodyDead(t *testing.T) {
	bothWaysAlone(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		f := joinFleet(t, c, 50, client.Member{Group: "fleet", SessionTimeout: shortTimeout})
		leader, flooder := c.Leader(), c.Client("flood")
		m, before := register(t, leader.Conn(), "flooder"), status(t, f.reader)
		conns := []grpc.ClientConnInterface{flooder.Conn(), leader.Conn()}
		ctx, padding := within(t, 2*shortTimeout), strings.Repeat("v", 1000)
		const flooders = 2000
		inParallel(t, flooders, flooders, func(i int) (err error) {
			for round := 0; ctx.Err() == nil; round++ {
				if conn := conns[i%2]; i%4 < 2 {
					_, err = m.put(ctx, conn, strconv.Itoa(i), strconv.Itoa(round)+padding)
				} else {
					_, err = pb.NewClusterClient(conn).ListMembers(ctx, &pb.ListMembersRequest{})
				}
				if err != nil && ctx.Err() == nil && !fault.From(err).Passing() {
					return err
				}
			}
			return nil
		})
		f.wantNoneDied(t)
		if writes := status(t, f.reader).Revision - before.Revision; writes < flooders/2 {
			t.Errorf("the flood made only %d writes", writes)
		}
	})
}
