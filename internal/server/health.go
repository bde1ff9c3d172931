package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/raftnode"
)

// probeTime bounds what a health check or a scrape asks of the quorum. It is below the checks'
// own time limit, so that a failure can give its reason.
const probeTime = 400 * time.Millisecond

func (n *node) newChecker() *health.Checker {
	checks := []health.Check{
		{Name: "quorum", Readiness: true, Run: n.checkQuorum},
		{Name: "stateMachine", Readiness: true, Run: n.checkStateMachine},
		{Name: "links", Run: n.checkLinks},
		{Name: "storage", Run: func(context.Context) error {
			return checkStorage(n.raft.Status(), n.dir.Path(), n.settings.DiskTimeout)
		}},
	}
	if store := n.door.certs; store != nil {
		checks = append(checks, health.Check{Name: "certificates", Run: func(context.Context) error { return store.Check(time.Now()) }})
	}
	return health.New(n.settings.HealthcheckInterval, n.log, checks...)
}

func (n *node) checkQuorum(context.Context) error {
	if n.stopping.Load() {
		return errors.New("the node is stopping")
	}
	if n.role.Load().Leader == nil {
		return n.noQuorum()
	}
	return nil
}

// checkStateMachine makes a linearizable read, since a node can hear its leader and yet apply
// nothing. With no leader, which is the quorum check's business, it reads what the node has.
func (n *node) checkStateMachine(ctx context.Context) error {
	r := n.role.Load()
	if !r.loaded {
		return errors.New("the node has not caught up with the cluster since it started")
	}
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	if _, _, err := n.readable(ctx, r.Leader == nil); err != nil {
		return fmt.Errorf("the node is at revision %d, and could not confirm within %v that this is current", r.feed.Revision(), probeTime)
	}
	return nil
}

func checkStorage(status raftnode.Status, dir string, diskTimeout time.Duration) error {
	if status.DiskStalled {
		return fmt.Errorf("the disk is stalled: a write to %s has taken more than %v", dir, diskTimeout)
	}
	if _, err := os.Stat(dir); err != nil {
		return fmt.Errorf("the data directory cannot be reached: %w", err)
	}
	return nil
}

// notifySystemd reports readiness if systemd asks for it. Failing to is no reason to stop the node.
func (n *node) notifySystemd(ctx context.Context) error {
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		if err := n.health.NotifySystemd(ctx, socket); err != nil && ctx.Err() == nil {
			n.log.Warn("cannot notify systemd", "err", err)
		}
	}
	return nil
}
