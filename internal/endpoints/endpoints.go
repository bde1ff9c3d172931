// Package endpoints follows the routable addresses of a group, and hands them to a command. They
// are members' text, so they reach it as data and are never part of what a shell parses.
package endpoints

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
	// maxVariableBytes is just under what Linux lets one variable hold.
	maxVariableBytes = 120 << 10
	// stopWait is how long a command may take to stop when this program does.
	stopWait = 5 * time.Second
)

// ErrRetry makes Follow deliver the endpoints again after a pause, or sooner if they change.
var ErrRetry = errors.New("deliver the endpoints again")

// Of returns a group's endpoints, in order of member id.
func Of(state *membership.State, group string) *pb.ListEndpointsResponse {
	set := &pb.ListEndpointsResponse{Revision: state.Revision()}
	for m := range state.Members(group, "") {
		if membership.Routable(m) && m.Address != "" {
			set.Endpoints = append(set.Endpoints, &pb.Endpoint{MemberId: m.Id, Address: m.Address, Labels: m.Labels})
		}
	}
	return set
}

// Follow delivers the group's endpoints at once, and then whenever their addresses differ, or with
// details their ids or labels. Changes that come during a delivery make one more. It returns when
// ctx or the view ends, or a delivery fails.
func Follow(ctx context.Context, view *client.View, group string, details bool, deliver func(*pb.ListEndpointsResponse) error) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed, start := make(chan struct{}, 1), view.State()
	reader.Go(func() {
		defer close(changed)
		for range view.ChangesSince(ctx, start) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	same := func(a, b *pb.Endpoint) bool {
		return a.Address == b.Address && (!details || a.MemberId == b.MemberId && maps.Equal(a.Labels, b.Labels))
	}

	var last *pb.ListEndpointsResponse
	var retry <-chan time.Time
	for pause := firstRetry; ; {
		if set := Of(view.State(), group); last == nil || !slices.EqualFunc(last.Endpoints, set.Endpoints, same) {
			switch err := deliver(set); {
			case errors.Is(err, ErrRetry):
				retry, pause = time.After(pause), min(2*pause, lastRetry)
			case err != nil:
				return err
			default:
				retry, pause = nil, firstRetry
			}
			last = set
		}
		select {
		case <-retry:
			last = nil
		case _, following := <-changed:
			if !following {
				return view.Err()
			}
		}
	}
}

// Exec runs the shell command with the input on stdin. The addresses are in ROLLCALL_ENDPOINTS too,
// unless they are too many for a variable; then it is unset.
func Exec(ctx context.Context, script, group string, set *pb.ListEndpointsResponse, input string) error {
	addresses := make([]string, len(set.Endpoints))
	for i, e := range set.Endpoints {
		addresses[i] = e.Address
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "ROLLCALL_GROUP="+group, "ROLLCALL_ENDPOINT_COUNT="+strconv.Itoa(len(addresses)))
	if all := strings.Join(addresses, " "); len(all) <= maxVariableBytes {
		cmd.Env = append(cmd.Env, "ROLLCALL_ENDPOINTS="+all)
	}
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, stopWait
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return cmd.Run()
}
