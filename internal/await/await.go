// Package await waits for the changes that an operator has asked for to complete. It tells of
// progress, and when its context ends first, of what was in the way.
package await

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Looks begin close together, since most changes take milliseconds, and then thin out.
const (
	firstPause = 5 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// A Waiter looks at the cluster until a change is complete.
type Waiter struct {
	Cluster  pb.ClusterClient
	Progress func(string)
}

// An obstacle is what keeps a change from being complete, and what the operator can do about it.
type obstacle struct{ what, remedy string }

// until calls look until it finds no obstacle. It outlasts a change of leader.
func (w Waiter) until(ctx context.Context, look func() (*obstacle, error)) error {
	began := time.Now()
	var last *obstacle
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		found, err := look()
		switch {
		case err == nil && found == nil:
			return nil
		case err == nil:
			last = found
			w.Progress("Waiting: " + found.what)
		case ctx.Err() == nil && !fault.From(err).Passing():
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if last == nil {
				return err
			}
			return fmt.Errorf("after %s, %s; %s", output.Span(time.Since(began)), last.what, last.remedy)
		}
	}
}

func evictRemedy(id string) string {
	return fmt.Sprintf("the request stands, and 'controller members evict' takes the role from %s once its lease has ended", id)
}

// Drained returns when the member holds no role.
func (w Waiter) Drained(ctx context.Context, id string) error {
	return w.until(ctx, func() (*obstacle, error) {
		m, err := w.Cluster.GetMember(ctx, &pb.GetMemberRequest{Id: id})
		switch {
		case err != nil || m.RolesHeld == 0:
			return nil, err
		case membership.Live(m) && !m.Draining:
			return nil, fault.Conflict.Errorf("%s was undrained before it had handed over its roles", id)
		}
		return &obstacle{fmt.Sprintf("%s still holds %s", id, output.Count(m.RolesHeld, "role")), evictRemedy(id)}, nil
	})
}

// HandedOver returns the role once it is granted anew. It is given the role as the request left
// it, and the wanted successor if there is one. A grant to the wrong member is an error.
func (w Waiter) HandedOver(ctx context.Context, asked *pb.Role, to string) (*pb.Role, error) {
	role := asked
	err := w.until(ctx, func() (*obstacle, error) {
		if role.Handover != nil || role.Primary == "" {
			now, err := w.Cluster.GetRole(ctx, &pb.GetRoleRequest{Name: asked.Name})
			if err != nil {
				return nil, err
			}
			role = now
		}
		return handoverObstacle(role), nil
	})
	switch {
	case err != nil:
		return nil, err
	case to != "" && role.Primary != to:
		return nil, fmt.Errorf("%s went to %s, not to %s: %s", role.Name, role.Primary, to, role.Reason)
	case role.Primary == asked.Handover.GetFrom():
		return nil, fmt.Errorf("%s stays with %s: %s", role.Name, role.Primary, role.Reason)
	}
	return role, nil
}

func handoverObstacle(role *pb.Role) *obstacle {
	switch {
	case role.Primary == "":
		return &obstacle{fmt.Sprintf("%s is vacant: %s", role.Name, role.Reason), "'controller roles show' lists its candidates"}
	case role.Handover != nil:
		return &obstacle{fmt.Sprintf("%s has not given up %s", role.Primary, role.Name), evictRemedy(role.Primary)}
	}
	return nil
}

// Settled returns when no role with the prefix is being handed over.
func (w Waiter) Settled(ctx context.Context, prefix string) error {
	return w.until(ctx, func() (*obstacle, error) {
		var first *obstacle
		pending := 0
		for request := (&pb.ListRolesRequest{Prefix: prefix}); ; {
			page, err := w.Cluster.ListRoles(ctx, request)
			if err != nil {
				return nil, err
			}
			for _, role := range page.Roles {
				// A role that was drained and has nobody to go to is not waiting for us.
				if role.Handover == nil || role.Handover.ForDrain {
					continue
				}
				if pending++; first == nil {
					first = handoverObstacle(role)
				}
			}
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				break
			}
		}
		if first != nil {
			first.what = fmt.Sprintf("%s to go: %s", output.Count(pending, "handover"), first.what)
		}
		return first, nil
	})
}

// ShowCatchUp tells how far a node is behind, until the returned function is called.
func (w Waiter) ShowCatchUp(ctx context.Context, id int32) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var shower sync.WaitGroup
	shower.Go(func() {
		// The change itself reports what goes wrong.
		_ = w.until(ctx, func() (*obstacle, error) {
			quorum, err := w.Cluster.DescribeQuorum(ctx, &pb.DescribeQuorumRequest{})
			for _, r := range slices.Concat(quorum.GetVoters(), quorum.GetObservers()) {
				if r.Id == id && r.Status == pb.ReplicaStatus_REPLICA_STATUS_CATCHING_UP {
					return &obstacle{what: fmt.Sprintf("node %d is catching up, at entry %d of %d", id, r.LogEnd, r.LogEnd+r.Lag)}, nil
				}
			}
			return &obstacle{what: fmt.Sprintf("node %d is being added", id)}, err
		})
	})
	return func() { cancel(); shower.Wait() }
}
