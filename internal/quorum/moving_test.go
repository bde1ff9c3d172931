package quorum_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/freeport"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// knowsAddresses waits until the node names each of the others at its present address.
func (n *node) knowsAddresses(nodes ...*node) {
	n.t.Helper()
	eventually(n.t, func() error {
		known, err := n.leader()
		for _, other := range nodes {
			found := slices.ContainsFunc(known.GetNodes(), func(k *pb.Node) bool { return k.Id == other.NodeID && k.Address == other.Listen })
			err = errors.Join(err, expect(found, "node %d knows %v, without node %d at %s", n.NodeID, known, other.NodeID, other.Listen))
		}
		return err
	})
}

// allMeet waits until the leader hears from every node, and each knows where the others are.
func allMeet(nodes []*node) {
	nodes[0].until(func(d *pb.DescribeQuorumResponse) bool {
		return !slices.ContainsFunc(d.Voters, func(r *pb.Replica) bool { return r.Version == "" || !r.Reachable })
	})
	for _, n := range nodes {
		n.knowsAddresses(nodes...)
	}
}

func TestAVoterReturnsAtANewAddress(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	allMeet(nodes)
	moved := nodes[2].stop()
	moved.Listen, moved.Voters = freeport.Address(t), ""
	moved.start().ready()
	allMeet(nodes)
	nodes[0].stop()
	moved.lead().settles(1, 2, 3)
}

// A follower has itself found the voter at one address, and the first that the roster stores is another.
func TestAVoterThatMovedWhileItWasRemovedIsFoundByAll(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	nodes[0].lead()
	nodes[1].stop().start().ready()
	allMeet(nodes)
	must(t, nodes[0].remove(3))
	moved := nodes[2].stop()
	moved.Listen, moved.Voters = freeport.Address(t), ""
	moved.start().ready()
	must(t, nodes[0].add(3))
	allMeet(nodes)
}

func TestAVoterThatReturnsWithAnUnreachableAddressIsToldSo(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	allMeet(nodes)
	nodes[2].stop().Advertise = freeport.Address(t)
	nodes[2].start().logs("node 3 cannot be reached at its advertised address " + nodes[2].Advertise)
	for _, n := range nodes[:2] {
		n.knowsAddresses(nodes...)
	}
	nodes[2].stop().Advertise = ""
	nodes[2].start().ready()
}

func TestEveryVoterReturnsAtANewAddress(t *testing.T) {
	t.Parallel()
	for name, tell := range map[string]func([]*node){
		"with new --voters": listEachOther,
		"with one bootstrap server": func(nodes []*node) {
			for _, n := range nodes {
				n.Voters, n.BootstrapServers = "", nodes[0].Listen
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := cluster(t, 3)
			allMeet(nodes)
			id := nodes[0].settles(1, 2, 3).ClusterId
			for _, n := range nodes {
				n.stop().Listen = freeport.Address(t)
			}
			tell(nodes)
			for _, n := range nodes {
				n.start()
			}
			allMeet(nodes)

			// The two that were not told of each other can do without the first.
			nodes[0].stop()
			if d := nodes[1].lead().settles(1, 2, 3); d.ClusterId != id {
				t.Fatalf("the cluster is now %s", d.ClusterId)
			}
		})
	}
}

func TestAnUnreachableAddressIsNeverStoredOrHandedOut(t *testing.T) {
	t.Parallel()
	first := cluster(t, 1)[0]
	for i, advertise := range []string{freeport.Address(t), first.Listen} {
		j := first.joiner(int32(2+i), true)
		j.Advertise = advertise
		j.start().ready().logs("restart it with an --advertise")
		refused(t, first.add(j.NodeID), fault.Conflict, fmt.Sprint("node ", j.NodeID), advertise, "--advertise")
	}
	first.settles(1)
	if known, err := first.leader(); err != nil || len(known.Nodes) != 1 {
		t.Fatalf("clients are told of %v, %v", known, err)
	}
}

func TestAnObserverFollowsTheLeadership(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	observer := nodes[0].joiner(4, false).start().ready()
	nodes[1].knowsAddresses(observer)
	nodes[0].lead().stop()
	term := nodes[1].lead().settles(1, 2, 3).Term
	eventually(t, func() error {
		known, err := observer.leader()
		return errors.Join(err, expect(known.GetTerm() >= term && known.GetLeaderId() != 1, "the observer knows %v", known))
	})

	// Its only bootstrap server is gone, but it remembers the voters.
	observer.stop().start().ready()
	nodes[1].stop()
	eventually(t, func() error {
		_, err := observer.leader()
		return expect(errors.Is(err, fault.NoQuorum), "without a quorum the observer answers %v", err)
	})
}

func TestAnObserverThatCannotReachTheLeaderGoesThroughTheOthers(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	leader := nodes[0].lead()
	observer := nodes[1].joiner(4, false).start(dialing(func(address string) (string, error) {
		return address, expect(address != leader.Listen, "no route to host")
	}))
	observer.ready().until(func(d *pb.DescribeQuorumResponse) bool { return find(d.Observers, 4).GetReachable() })
	_, err := call(observer, pb.NewMembersClient, pb.MembersClient.Register, &pb.RegisterRequest{Id: "m", Incarnation: "secret"})
	must(t, err)
	_, err = call(observer, pb.NewClusterClient, pb.ClusterClient.GetMember, &pb.GetMemberRequest{Id: "m"})
	must(t, err)
}
