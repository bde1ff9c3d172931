//go:build linux

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/freeport"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// outgrow takes a cluster from 1 voter to 3, 5 and 3, and to none of its first three nodes, under
// load. It returns the longest gap between two writes.
func outgrow(t testing.TB, c *harness.Cluster) time.Duration {
	t.Helper()
	f, writes := joinFleet(t, c, 200, client.Member{Group: "fleet"}), startLoad(t, c, 2)
	view, reader, start := openView(t, c.Client("view")), follow(t, c.Client("reader"), nil), time.Now()
	retire := func(n *harness.Node) {
		c.MustCLI("voters", "remove", fmt.Sprint(n.ID))
		writes.awaitProgress(t)
		n.Term()
	}
	c.Add("--voter")
	c.Add("--voter")
	c.AwaitVoters(c.Nodes...)
	c.Add("--voter")
	c.MustCLI("voters", "add", fmt.Sprint(c.Add().ID))
	c.AwaitVoters(c.Nodes...)
	time.Sleep(2 * time.Second) // A client that knows only the first node takes up to 1.25 s to learn of others.
	retire(c.Node(1))
	retire(c.Node(2))
	c.AwaitVoters(c.Nodes[2:]...)
	c.Add("--voter")
	c.AwaitVoters(c.Nodes[2:]...)
	retire(c.Node(3))
	c.AwaitVoters(c.Nodes[3:]...)

	writes.finish(t, view)
	reader.wantCurrent(t, c)
	f.wantNoneDied(t)
	return writes.longestGap(start)
}

func TestAClusterOutgrowsAllItsFirstNodesWhileItServes(t *testing.T) {
	bothWays(t, harness.Options{Voters: 1}, func(t *testing.T, c *harness.Cluster) {
		t.Log("the longest gap between writes:", outgrow(t, c))
	})
}

// Delayed links stretch each step of a change, so that kills at growing offsets land in all of them.
func TestKillingTheLeaderDuringAChangeLeavesTheOldVotersOrTheNew(t *testing.T) {
	bothWays(t, harness.Options{Observers: 1, Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		const linkDelay = 3 * time.Millisecond
		writes, admin := startLoad(t, c, 1), pb.NewAdminClient(c.Client("admin").Conn())
		for i, n := range c.Nodes {
			for _, other := range c.Nodes[:i] {
				c.Network.Delay(n.Name, other.Name, linkDelay)
			}
		}
		add := func(ctx context.Context, a pb.AdminClient) error {
			_, err := a.AddVoter(ctx, &pb.AddVoterRequest{Id: 4})
			return err
		}
		remove := func(ctx context.Context, a pb.AdminClient) error {
			_, err := a.RemoveVoter(ctx, &pb.RemoveVoterRequest{Id: 4})
			return err
		}
		for offset := linkDelay; offset < 24*linkDelay; offset += 4 * linkDelay {
			for i, change := range []func(context.Context, pb.AdminClient) error{add, remove} {
				old := c.Leader()
				abandon := background(t, func(ctx context.Context) {
					_ = change(ctx, pb.NewAdminClient(old.Conn())) // The kill may come first or not.
				})
				time.Sleep(offset)
				old.Kill()
				abandon()
				quorum, err := pb.NewClusterClient(writes.reader.Conn()).DescribeQuorum(patient(t), &pb.DescribeQuorumRequest{})
				must(t, err)
				var ids []int32
				for _, voter := range quorum.Voters {
					ids = append(ids, voter.Id)
				}
				if slices.Sort(ids); !slices.Equal(ids, []int32{1, 2, 3}) && !slices.Equal(ids, []int32{1, 2, 3, 4}) {
					t.Fatalf("after a kill at %v, the voters are %v", offset, ids)
				}
				old.Start()
				old.AwaitReady()
				must(t, change(patient(t), admin))
				c.AwaitVoters(c.Nodes[:4-i]...)
			}
		}
		writes.finish(t)
	})
}

func TestANodeJoinsPastAnUnknownNameAndADeadAddress(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const unknown = "nowhere.onion:7400" // Go's own resolver refuses this domain, and asks no server.
		n := c.NewNode()
		n.Env = []string{"GODEBUG=netdns=go"}
		bad := unknown + "," + freeport.Address(t)
		n.Join = []string{"--voter", "--bootstrap-servers", bad}
		n.Start()
		n.Process().AwaitLog("looking for the cluster", unknown)
		n.Term()

		n.Join = []string{"--voter", "--bootstrap-servers", bad + "," + c.Running(c.Leader())[0].Address}
		n.Start()
		c.AwaitVoters(c.Nodes...)
	})
}

func TestVotersReturnWipedOrAtNewAddresses(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		writes, before := startLoad(t, c, 1), c.AwaitVoters(c.Nodes...)
		wiped := c.Node(3)
		wiped.Kill()
		wiped.Wipe()
		wiped.Start()
		directory := func(q *pb.DescribeQuorumResponse) string {
			return q.Voters[slices.IndexFunc(q.Voters, func(r *pb.Replica) bool { return r.Id == wiped.ID })].DirectoryId
		}
		await(t, "the new directory to vote", func() bool { return directory(c.AwaitVoters(c.Nodes...)) != directory(before) })
		for _, n := range c.Nodes {
			n.Kill()
			n.Move()
			n.Start()
			n.AwaitReady()
			c.AwaitVoters(c.Nodes...)
			c.MustCLI("voters", "transfer", fmt.Sprint(n.ID)) // The client must find it at its new address.
			writes.awaitProgress(t)
		}
		writes.finish(t) // Its client has outlived every address that it was given.

		c.KillAll()
		for _, n := range c.Nodes {
			n.Move()
		}
		for _, n := range c.Nodes {
			if n.Join = []string{"--voters", harness.VoterList(c.Nodes...)}; strings.HasSuffix(t.Name(), "grown") {
				n.Join = []string{"--bootstrap-servers", harness.Addresses(c.Nodes...), "--voter"}
			}
			n.Start()
		}
		if after := c.AwaitVoters(c.Nodes...); after.ClusterId != before.ClusterId {
			t.Errorf("cluster %s came back as %s", before.ClusterId, after.ClusterId)
		}
		if items := status(t, c.Client("reader")).Items; int(items) < len(writes.acked()) {
			t.Errorf("%d of %d items are left", items, len(writes.acked()))
		}
	})
}

func TestARemovedVoterStaysAnObserverAndServes(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		removed := c.Node(3)
		c.MustCLI("voters", "transfer", "3")
		c.MustCLI("voters", "remove", "3")
		removed.Term()
		removed.Start()
		removed.AwaitReady()
		m := register(t, removed.Conn(), "through-the-observer")
		time.Sleep(1500 * time.Millisecond) // It has asked to vote by then.
		if quorum := c.AwaitVoters(c.Nodes[:2]...); len(quorum.Observers) != 1 {
			t.Errorf("the observers are %v", quorum.Observers)
		}
		wantFailure(t, c.CLI("voters", "add", "33"), 1, "no node with id 33")

		c.MustCLI("voters", "add", "3")
		c.AwaitVoters(c.Nodes...)
		_, err := removed.Cluster().GetMember(patient(t), &pb.GetMemberRequest{Id: m.id})
		must(t, err)
	})
}

func TestAnObserverThatCannotReachTheLeaderServesThroughTheOthers(t *testing.T) {
	bothWays(t, harness.Options{Observers: 1, Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		observer := c.Node(4)
		c.Network.Blackhole(observer.Name, c.Leader().Name)
		observer.AwaitReady()
		cl := clientOf(c, func() *harness.Node { return observer })
		m := join(t, cl, client.Member{ID: "behind-the-observer"})
		must(t, m.Announce(patient(t), client.Item{Key: "shard"}))
		registered := m.LeaseEnd()
		await(t, "a beat to be acknowledged", func() bool { return m.LeaseEnd().After(registered) })
		if serving := openView(t, cl).Serving("shard"); len(serving) != 1 || serving[0].Epoch != m.Epoch() {
			t.Errorf("the item is served by %v", serving)
		}
	})
}
