//go:build linux

package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// hangingUp returns a context that is canceled long before a node would give a long call up. It has
// no deadline, since a node answers just before one.
func hangingUp(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(20*time.Second, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

// largeWriter registers a member through a node, and returns a call that has it announce 8 KiB there.
func largeWriter(t *testing.T, n *harness.Node, id string) func() error {
	members := pb.NewMembersClient(n.Conn())
	session, err := members.Register(patient(t), &pb.RegisterRequest{Id: id, Incarnation: id})
	must(t, err)
	request := &pb.AnnounceRequest{Id: id, Incarnation: id, Epoch: session.Epoch, Put: []*pb.Item{{Key: "k", Value: strings.Repeat("v", 8<<10)}}}
	return func() error {
		request.Sequence++
		if _, err := members.Announce(hangingUp(t), request); err != nil {
			return fault.From(err)
		}
		return nil
	}
}

func TestALargeWriteMayTakeLongerThanTheRequestTimeout(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Voters: 1, Flags: []string{"--request-timeout", "500ms", "--session-timeout", "1m"},
		Prepare: func(n *harness.Node) { n.Disk = new(harness.Disk) }})
	write := largeWriter(t, c.Leader(), "large")
	c.Node(1).Disk.Hang()
	time.Sleep(100 * time.Millisecond) // A disk that was waiting for a call lets that one through.
	defer time.AfterFunc(700*time.Millisecond, c.Node(1).Disk.Release).Stop()
	must(t, write())
}

func TestALongCallDoesNotWaitForAFrozenLeader(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Voters: 3, Observers: 1, Flags: []string{"--session-timeout", "1m"}})
	for _, via := range []string{"follower", "observer"} {
		leader := c.Leader()
		n := map[string]*harness.Node{"follower": c.Running(leader)[0], "observer": c.Node(4)}[via]
		write := largeWriter(t, n, via)
		leader.Pause()
		if err := write(); err != nil {
			wantError(t, err, fault.UnknownOutcome)
		}
		leader.Resume()
		leader.AwaitReady()
	}

	leader := c.Leader()
	followers := c.Running(leader)
	writes := []func() error{largeWriter(t, followers[0], "a"), largeWriter(t, c.Node(4), "b")}
	writes = append(writes, func() error {
		_, err := pb.NewAdminClient(followers[0].Conn()).RebalanceRoles(hangingUp(t), &pb.RebalanceRolesRequest{})
		return err
	})
	leader.Pause()
	followers[1].Pause()
	answers := make(chan error)
	for _, write := range writes {
		go func() { answers <- write() }()
	}
	for range writes {
		if err := <-answers; err == nil || !strings.Contains(err.Error(), "quorum") {
			t.Errorf("with no quorum: %v", err)
		}
	}
}
