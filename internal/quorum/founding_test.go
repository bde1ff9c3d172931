package quorum_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/internal/quorum"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/internal/server"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

// dialing puts a stand-in for the resolver and the network before the node's greetings and
// check-ins: route returns the loopback address to dial in the place of the one asked for.
func dialing(route func(address string) (string, error)) server.Option {
	return func(c *quorum.Config) {
		c.DialOptions = append(c.DialOptions, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			address, err := route(address)
			if err != nil {
				return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
			}
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}))
	}
}

func noSuchHost(name string) error {
	return &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

func TestFoundingWaitsForEveryVoter(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 3)
	nodes[0].start()
	nodes[1].start()
	nodes[0].logs("voter 3 at " + nodes[2].Listen + " cannot be reached")
	_, err := nodes[0].leader()
	refused(t, err, fault.NoQuorum, "founding needs every voter", nodes[2].Listen)

	nodes[2].start()
	id := nodes[2].settles(1, 2, 3).ClusterId
	for _, n := range nodes {
		if identity, err := raftnode.ReadIdentity(n.ready().DataDir); err != nil || identity.ClusterID != id {
			t.Errorf("node %d has %+v, %v; want cluster %s", n.NodeID, identity, err, id)
		}
		n.logs("cluster=" + id + " voters=3")
	}
}

func TestFoundersWithDifferentListsSaySo(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 3)
	listEachOther(nodes[:2])
	nodes[2].Voters, nodes[1].Voters = "", nodes[2].Voters
	nodes[1].start()
	nodes[0].start().logs("has other --voters")
}

func TestFoundingResumesAfterACrash(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 3)
	var ids []voters.ID
	for _, n := range nodes {
		n.offline(func(dir *raftnode.Dir) { ids = append(ids, voters.ID(dir.Identity().ID)) })
	}
	// The first had bound its directory, the second had only written the side file, the third nothing.
	file, err := json.Marshal(map[string]any{"history": "h", "founders": ids})
	must(t, err)
	nodes[0].offline(func(dir *raftnode.Dir) {
		must(t, dir.Save("peers.json", file))
		must(t, dir.Adopt("begun", "h"))
	})
	nodes[1].offline(func(dir *raftnode.Dir) { must(t, dir.Save("peers.json", file)) })
	for _, n := range nodes {
		n.start()
	}
	for _, n := range nodes {
		if d := n.ready().settles(1, 2, 3); d.ClusterId != "begun" {
			t.Fatalf("node %d is in cluster %s", n.NodeID, d.ClusterId)
		}
	}
}

func (n *node) offline(use func(*raftnode.Dir)) {
	dir, err := raftnode.OpenDir(n.DataDir, n.NodeID)
	must(n.t, err)
	defer dir.Close()
	use(dir)
}

func TestANameThatDoesNotResolveYetIsAwaited(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 2)
	var tries atomic.Int32
	for _, n := range nodes {
		n.Voters = fmt.Sprintf("1@%s,2@late.invalid:1", nodes[0].Listen)
		n.start(dialing(func(address string) (string, error) {
			if address != "late.invalid:1" {
				return address, nil
			}
			if tries.Add(1) < 20 {
				return "", noSuchHost("late.invalid")
			}
			return nodes[1].Listen, nil
		}))
	}
	nodes[0].ready().settles(1, 2)
	if said := strings.Count(nodes[1].Logged(), "voter 2 at late.invalid:1 cannot be reached (its name does not resolve)"); said != 1 {
		t.Errorf("the name was reported %d times", said)
	}
}

func TestJoiningGetsPastADeadAddressAndAnUnknownName(t *testing.T) {
	t.Parallel()
	first := cluster(t, 1)[0]
	j := first.joiner(2, true)
	j.BootstrapServers = fmt.Sprint("gone.invalid:1,", freeport.Address(t), ",", j.Listen, ",", first.Listen)
	j.start(resolving(nil), dialing(func(address string) (string, error) {
		if address == "gone.invalid:1" {
			return "", noSuchHost("gone.invalid")
		}
		return address, nil
	})).ready().settles(1, 2)
}

func resolving(names map[string][]string) server.Option {
	return func(c *quorum.Config) {
		c.LookupHost = func(_ context.Context, host string) ([]string, error) { return names[host], nil }
	}
}

func TestJoiningThroughANameWhoseFirstAddressIsTheNodeItself(t *testing.T) {
	t.Parallel()
	first := cluster(t, 1)[0]
	j := first.joiner(2, true)
	j.BootstrapServers = "all.invalid:1"
	routes := map[string]string{"all.invalid:1": j.Listen, "127.0.0.2:1": j.Listen, "127.0.0.3:1": first.Listen}
	j.start(resolving(map[string][]string{"all.invalid": {"127.0.0.2", "127.0.0.3"}}), dialing(func(address string) (string, error) {
		return cmp.Or(routes[address], address), nil
	})).ready().settles(1, 2)
}

func TestANodeWithBootstrapServersOrAClusterIDNeverFounds(t *testing.T) {
	t.Parallel()
	alone, pinned := newNode(t, 1), newNode(t, 1)
	alone.BootstrapServers, pinned.ClusterID = alone.Listen, "x"
	for _, n := range []*node{alone.start(server.FoundAtOnce), pinned.start(server.FoundAtOnce)} {
		_, err := n.leader()
		refused(t, err, fault.NoQuorum, "name one with --bootstrap-servers")
	}
}

func TestAWipedVoterTakesItsOldPlace(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	before := nodes[0].settles(1, 2, 3)
	nodes[2].stop().wipe().start().ready()
	after := nodes[2].until(func(d *pb.DescribeQuorumResponse) bool {
		return settled(d) && len(d.Voters) == 3 && find(d.Voters, 3).DirectoryId != find(before.Voters, 3).DirectoryId
	})
	if after.ClusterId != before.ClusterId || len(after.Observers) != 0 {
		t.Fatalf("before %v, after %v", before, after)
	}
	nodes[0].hasEvent("finished replacing the lost directory of voter 3")
	nodes[0].stop()
	nodes[2].lead()
}

func TestAWipedFirstNodeFoundsNoSecondCluster(t *testing.T) {
	t.Parallel()
	first := newNode(t, 1).start().ready()
	second, _ := first.joiner(2, true).start(), first.joiner(3, true).start()
	id := first.settles(1, 2, 3).ClusterId
	second.lead()
	first.stop().wipe().start().stops("a cluster is calling for node 1", "--bootstrap-servers", "--voter")

	// With the cluster id alone, being called is enough to find the way back.
	first.ClusterID = id
	first.start().ready()
	must(t, second.add(1))
	first.lead().settles(1, 2, 3)
}

func TestAUsedDirectoryDecidesOverStaleFlags(t *testing.T) {
	t.Parallel()
	nodes, other := cluster(t, 2), cluster(t, 1)[0]
	id := nodes[0].settles(1, 2).ClusterId
	nodes[0].stop().Voters = ""
	nodes[1].stop().Voters, nodes[1].BootstrapServers = "", other.Listen
	nodes[1].start().logs("leads to another cluster")
	nodes[0].start()
	for _, n := range nodes {
		if d := n.ready().settles(1, 2); d.ClusterId != id {
			t.Fatalf("node %d went to cluster %s", n.NodeID, d.ClusterId)
		}
	}
	if d := other.settles(1); len(d.Observers) != 0 {
		t.Fatalf("the other cluster took in %v", d.Observers)
	}
}

func TestAWrongClusterIDIsRefused(t *testing.T) {
	t.Parallel()
	first := cluster(t, 1)[0]
	id := first.settles(1).ClusterId
	j := first.joiner(2, true)
	j.ClusterID = "other"
	j.start().stops("--cluster-id is other", id)
	first.stop().ClusterID = "other"
	says(t, first.tryStart(), "belongs to cluster "+id, "--cluster-id is other")
}

func TestAWildcardCannotBeAdvertised(t *testing.T) {
	t.Parallel()
	n := newNode(t, 1)
	n.Advertise = "0.0.0.0:7400"
	says(t, n.tryStart(), "--advertise", "wildcard")
}

func TestAFounderWithAnUnreachableAdvertisedAddressFoundsNothing(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 2)
	nodes[1].Advertise = freeport.Address(t)
	nodes[1].start()
	nodes[0].start().logs("it advertises " + nodes[1].Advertise + ", and does not answer there")
}

func TestADuplicateNodeIDIsRefused(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	observer := nodes[0].joiner(3, false).start().ready()
	before := nodes[0].settles(1, 2)
	for _, holder := range append(nodes, observer) {
		nodes[0].joiner(holder.NodeID, true).start().stops(fmt.Sprintf("node id %d is in use by the node at %s", holder.NodeID, holder.Listen))
	}
	after := nodes[0].settles(1, 2)
	sameDirectory := func(a, b *pb.Replica) bool { return a.DirectoryId == b.DirectoryId }
	if !slices.EqualFunc(slices.Concat(before.Voters, before.Observers), slices.Concat(after.Voters, after.Observers), sameDirectory) {
		t.Fatalf("before %v, after %v", before, after)
	}
}

func TestNodesOfAnEarlierHistoryAreToldWhatToDo(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	observer := nodes[0].joiner(4, false).start().ready()
	id := nodes[0].settles(1, 2, 3).ClusterId
	for _, n := range nodes {
		n.stop()
	}
	nodes[0].offline(func(dir *raftnode.Dir) { must(t, raftnode.Seed(dir, id, "later", replica.New(1, 1<<20))) })
	nodes[0].start().ready().settles(1)
	for _, n := range []*node{observer, nodes[1].start(), nodes[2].start()} {
		n.stops("earlier history", "--bootstrap-servers "+nodes[0].Listen)
	}

	nodes[1].wipe().start()
	nodes[2].wipe().start()
	if d := nodes[0].settles(1, 2, 3); d.ClusterId != id {
		t.Fatalf("the cluster is now %s", d.ClusterId)
	}
}
