//go:build linux

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// A longCall is one for which a node may take a minute.
type longCall func(context.Context) error

// largeWrite registers a member through a node, and returns a call that has it announce so many items of 16 KiB there.
func largeWrite(t *testing.T, n *harness.Node, id string, items int) longCall {
	members := pb.NewMembersClient(n.Conn())
	session, err := members.Register(patient(t), &pb.RegisterRequest{Id: id, Incarnation: id})
	must(t, err)
	request := &pb.AnnounceRequest{Id: id, Incarnation: id, Epoch: session.Epoch}
	for i := range items {
		request.Put = append(request.Put, &pb.Item{Key: fmt.Sprint(i), Value: strings.Repeat("v", 16<<10)})
	}
	return func(ctx context.Context) error {
		_, err := members.Announce(ctx, request)
		return err
	}
}

// wantOutcomes makes the calls at once, and wants one of the reasons for each, or success if none is given.
// It hangs up after 20 s. A deadline would not do, since a node answers just before one.
func wantOutcomes(t *testing.T, calls []longCall, reasons ...fault.Reason) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer time.AfterFunc(20*time.Second, cancel).Stop()
	errs := make([]error, len(calls))
	var all sync.WaitGroup
	for i, call := range calls {
		all.Go(func() { errs[i] = call(ctx) })
	}
	all.Wait()
	for i, err := range errs {
		if err == nil && len(reasons) > 0 || err != nil && !slices.Contains(reasons, fault.From(err).Reason) {
			t.Errorf("call %d: got %v, want %v", i, err, reasons)
		}
	}
}

func TestLargeWritesOutlastTheRequestTimeoutOnlyWhileTheLogMoves(t *testing.T) {
	t.Parallel()
	const requestTimeout = 2 * time.Second
	c := harness.New(t, harness.Options{Voters: 1, Flags: []string{"--session-timeout", "1m"},
		Prepare: func(n *harness.Node) { n.Disk = new(harness.Disk) }})
	n := c.Leader()
	var writes []longCall
	for i := range 12 { // Each takes an entry of its own, and all fit in the log's first file.
		writes = append(writes, largeWrite(t, n, fmt.Sprint("m", i), 20))
	}
	n.Disk.Slow(250 * time.Millisecond)
	began := time.Now()
	if wantOutcomes(t, writes); time.Since(began) < requestTimeout {
		t.Error("the disk was too quick to show anything")
	}

	n.Disk.Hang()
	defer n.Disk.Release()
	time.Sleep(100 * time.Millisecond) // A disk that was waiting for a call would let that one through.
	wantOutcomes(t, writes, fault.UnknownOutcome)
}

func TestALongCallDoesNotWaitForAFrozenLeader(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Voters: 3, Observers: 1, Flags: []string{"--session-timeout", "1m"}})
	leader := c.Leader()
	followers := c.Running(leader)
	var calls []longCall
	for _, n := range []*harness.Node{followers[0], c.Node(4)} {
		calls = append(calls, largeWrite(t, n, fmt.Sprint("via-", n.ID), 1), func(ctx context.Context) error {
			_, err := pb.NewAdminClient(n.Conn()).RebalanceRoles(ctx, &pb.RebalanceRolesRequest{})
			return err
		}, func(ctx context.Context) error {
			_, err := n.Cluster().GetStatus(ctx, &pb.GetStatusRequest{Link: strings.Repeat("l", 8<<10)})
			return err
		})
	}
	followers[1].Pause()
	leader.Pause()
	wantOutcomes(t, calls, fault.UnknownOutcome, fault.Timeout, fault.NoQuorum)
	// By now the nodes know that there is no leader, and send nothing.
	wantOutcomes(t, calls, fault.NoQuorum)
}
