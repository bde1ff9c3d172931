// Package rollcalltest runs a real Rollcall cluster inside a Go test: the controller's own code, on
// loopback ports and temporary directories.
//
//	cluster := rollcalltest.Start(t)
//	host := cluster.Host()
//	m, err := host.Client().Join(ctx, client.Member{ID: "store-7"})
//	host.CutOff()       // The member's lease runs out,
//	host.Reconnect()    // and it comes back.
//	cluster.Stop()      // The controllers are away,
//	cluster.Resume()    // and back with all that they had.
//
// Everything is stopped when the test ends. Methods fail the test rather than return an error, so
// call them from the test's own goroutine.
package rollcalltest

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/inprocess"
	"github.com/rollcall/rollcall/internal/server"
)

// An Option configures a Cluster.
type Option func(*plan)

type plan struct {
	nodes    int
	settings config.Settings
	logger   *slog.Logger
}

// Nodes sets the number of voters (1). Their ids count from 1.
func Nodes(count int) Option { return func(p *plan) { p.nodes = count } }

// SessionTimeout is for members that name none (5s). Expiring a member takes that long.
func SessionTimeout(timeout time.Duration) Option {
	return func(p *plan) { p.settings.SessionTimeout = timeout }
}

// MaxItems makes the cluster full at that many items.
func MaxItems(count uint64) Option { return func(p *plan) { p.settings.MaxItems = count } }

// Logger receives the nodes' logs, which are otherwise discarded.
func Logger(logger *slog.Logger) Option { return func(p *plan) { p.logger = logger } }

// A Cluster is a running quorum.
type Cluster struct {
	t testing.TB
	// A node has no Server while it is stopped.
	nodes []*inprocess.Node
	// operator is never cut off.
	operator *client.Client
}

// Start returns a cluster that has a leader.
func Start(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	p := plan{nodes: 1, settings: config.Default(), logger: slog.New(slog.DiscardHandler)}
	for _, option := range options {
		option(&p)
	}
	if p.nodes < 1 || p.nodes > 9 {
		t.Fatalf("rollcalltest: a cluster has 1 to 9 nodes, not %d", p.nodes)
	}
	c := &Cluster{t: t}
	var voters []string
	for id := range int32(p.nodes) {
		n := inprocess.New(t, id+1)
		n.SessionTimeout, n.MaxItems, n.Logger = p.settings.SessionTimeout, p.settings.MaxItems, p.logger
		c.nodes, voters = append(c.nodes, n), append(voters, n.Entry())
	}
	for _, n := range c.nodes {
		n.Voters = strings.Join(voters, ",")
	}
	t.Cleanup(func() { c.Stop() })
	c.Resume()
	c.operator = c.Client()
	return c
}

// Addr returns the bootstrap list of the nodes with these ids, or of all, for client.New or the CLI.
func (c *Cluster) Addr(ids ...int32) string {
	c.t.Helper()
	var addresses []string
	for _, n := range c.choose(ids) {
		addresses = append(addresses, n.Listen)
	}
	return strings.Join(addresses, ",")
}

// Client returns a new client on a Host of its own.
func (c *Cluster) Client(options ...client.Option) *client.Client {
	c.t.Helper()
	return c.Host().Client(options...)
}

// Leader waits for a running leader, and returns its id.
func (c *Cluster) Leader() int32 {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), inprocess.Patience)
	defer cancel()
	for term := uint64(0); ; {
		leader, err := c.operator.AwaitLeader(ctx, term)
		if err != nil {
			c.t.Fatalf("rollcalltest: %v", err)
		}
		if term = leader.Term; c.nodes[leader.LeaderId-1].Server != nil {
			return leader.LeaderId
		}
	}
}

// Stop stops the nodes with these ids, or all of them. A leader hands over if it can.
func (c *Cluster) Stop(ids ...int32) {
	c.t.Helper()
	var stopping sync.WaitGroup
	for _, n := range c.choose(ids) {
		if running := n.Server; running != nil {
			n.Server = nil
			stopping.Go(func() {
				if err := running.Close(); err != nil {
					c.t.Errorf("rollcalltest: node %d failed: %v", n.NodeID, err)
				}
			})
		}
	}
	stopping.Wait()
}

// Resume starts the stopped nodes with these ids, or all of them, at their old addresses and with
// their old data. If a majority is then running, it waits until they have a leader.
func (c *Cluster) Resume(ids ...int32) {
	c.t.Helper()
	for _, n := range c.choose(ids) {
		if n.Server == nil {
			if err := n.Start(server.FoundAtOnce); err != nil {
				c.t.Fatalf("rollcalltest: %v", err)
			}
		}
	}
	var running []*inprocess.Node
	for _, n := range c.nodes {
		if n.Server != nil {
			running = append(running, n)
		}
	}
	if len(running) <= len(c.nodes)/2 {
		return
	}
	for _, n := range running {
		n.AwaitReady()
	}
}

func (c *Cluster) choose(ids []int32) (chosen []*inprocess.Node) {
	c.t.Helper()
	if len(ids) == 0 {
		return c.nodes
	}
	for _, id := range ids {
		if id < 1 || int(id) > len(c.nodes) {
			c.t.Fatalf("rollcalltest: there is no node %d; the ids are 1 to %d", id, len(c.nodes))
		}
		chosen = append(chosen, c.nodes[id-1])
	}
	return chosen
}
