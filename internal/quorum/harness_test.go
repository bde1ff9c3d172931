package quorum_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/inprocess"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/server"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more of them fit side by side than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// A node is an in-process one, with the options of all its runs.
type node struct {
	*inprocess.Node
	t       *testing.T
	options []server.Option
}

func newNode(t *testing.T, id int32) *node { return &node{Node: inprocess.New(t, id), t: t} }

// founders returns the nodes 1 to count, listing each other and not yet started.
func founders(t *testing.T, count int32) []*node {
	var nodes []*node
	for id := range count {
		nodes = append(nodes, newNode(t, id+1))
	}
	listEachOther(nodes)
	return nodes
}

func listEachOther(nodes []*node) {
	var list string
	for _, n := range nodes {
		list += n.Entry() + ","
	}
	for _, n := range nodes {
		n.Voters = list
	}
}

func cluster(t *testing.T, count int32) []*node {
	nodes := founders(t, count)
	for _, n := range nodes {
		n.start(server.FoundAtOnce)
	}
	for _, n := range nodes {
		n.ready()
	}
	return nodes
}

// joiner returns a node, not yet started, that has n as its bootstrap server.
func (n *node) joiner(id int32, voter bool) *node {
	j := newNode(n.t, id)
	j.BootstrapServers, j.Voter = n.Listen, voter
	return j
}

func (n *node) tryStart(options ...server.Option) error {
	return n.Start(slices.Concat(n.options, options)...)
}

func (n *node) start(options ...server.Option) *node {
	n.t.Helper()
	must(n.t, n.tryStart(options...))
	return n
}

func (n *node) stop() *node {
	n.t.Helper()
	must(n.t, n.Close())
	return n
}

// wipe gives a stopped node an empty directory.
func (n *node) wipe() *node {
	n.DataDir = n.DataDir + "/next"
	return n
}

func (n *node) ready() *node {
	n.t.Helper()
	n.AwaitReady()
	return n
}

// stops waits for the node to stop by itself with an error that has these parts.
func (n *node) stops(parts ...string) {
	n.t.Helper()
	select {
	case <-n.Done():
		says(n.t, n.Err(), parts...)
	case <-time.After(patience):
		n.t.Fatalf("node %d still runs", n.NodeID)
	}
}

func (n *node) logs(text string) {
	n.t.Helper()
	eventually(n.t, func() error {
		return expect(strings.Contains(n.Logged(), text), "node %d has not logged %q", n.NodeID, text)
	})
}

// call makes one call to the node, on a connection of its own.
func call[C, Request, Response any](n *node, newClient func(grpc.ClientConnInterface) C,
	method func(C, context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (Response, error) {
	conn, err := rpc.Dial(n.Listen)
	if err != nil {
		var none Response
		return none, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	response, err := method(newClient(conn), ctx, request)
	if err != nil {
		return response, fault.From(err)
	}
	return response, nil
}

func (n *node) add(id int32) error {
	_, err := call(n, pb.NewAdminClient, pb.AdminClient.AddVoter, &pb.AddVoterRequest{Id: id})
	return err
}

func (n *node) remove(id int32) error {
	_, err := call(n, pb.NewAdminClient, pb.AdminClient.RemoveVoter, &pb.RemoveVoterRequest{Id: id})
	return err
}

func (n *node) transfer(id *int32) (*pb.TransferLeadershipResponse, error) {
	return call(n, pb.NewAdminClient, pb.AdminClient.TransferLeadership, &pb.TransferLeadershipRequest{Id: id})
}

func (n *node) safeToStop(id int32) (*pb.SafeToStopResponse, error) {
	return call(n, pb.NewAdminClient, pb.AdminClient.SafeToStop, &pb.SafeToStopRequest{Id: id})
}

func (n *node) leader() (*pb.GetLeaderResponse, error) {
	return call(n, pb.NewClusterClient, pb.ClusterClient.GetLeader, &pb.GetLeaderRequest{})
}

// lead makes the node the leader.
func (n *node) lead() *node {
	n.t.Helper()
	eventually(n.t, func() error {
		_, err := n.transfer(&n.NodeID)
		return err
	})
	return n
}

// until returns the first description of the quorum that passes the check.
func (n *node) until(check func(*pb.DescribeQuorumResponse) bool) (d *pb.DescribeQuorumResponse) {
	n.t.Helper()
	eventually(n.t, func() (err error) {
		if d, err = call(n, pb.NewClusterClient, pb.ClusterClient.DescribeQuorum, &pb.DescribeQuorumRequest{}); err != nil {
			return err
		}
		return expect(check(d), "the quorum is %v", d)
	})
	return d
}

// settles waits for exactly these voters, with no change under way.
func (n *node) settles(ids ...int32) *pb.DescribeQuorumResponse {
	n.t.Helper()
	return n.until(func(d *pb.DescribeQuorumResponse) bool { return settled(d) && slices.Equal(idsOf(d.Voters), ids) })
}

func settled(d *pb.DescribeQuorumResponse) bool {
	return d.PendingChange == "" && !slices.ContainsFunc(d.Observers, func(r *pb.Replica) bool { return r.Status != pb.ReplicaStatus_REPLICA_STATUS_OBSERVER })
}

func idsOf(replicas []*pb.Replica) []int32 {
	var ids []int32
	for _, r := range replicas {
		ids = append(ids, r.Id)
	}
	slices.Sort(ids)
	return ids
}

func find(replicas []*pb.Replica, id int32) *pb.Replica {
	if i := slices.IndexFunc(replicas, func(r *pb.Replica) bool { return r.Id == id }); i >= 0 {
		return replicas[i]
	}
	return nil
}

// hasEvent waits for a recent event with the text.
func (n *node) hasEvent(text string) {
	n.t.Helper()
	eventually(n.t, func() error {
		events, err := call(n, pb.NewClusterClient, pb.ClusterClient.ListEvents, &pb.ListEventsRequest{})
		return errors.Join(err, expect(strings.Contains(fmt.Sprint(events), text), "no event %q in %v", text, events))
	})
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func says(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func refused(t *testing.T, err error, reason fault.Reason, parts ...string) {
	t.Helper()
	says(t, err, parts...)
	if !errors.Is(err, reason) {
		t.Fatalf("%v has the reason %s, want %s", err, fault.From(err).Reason, reason)
	}
}
