//go:build linux

package jepsen

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/jepsen/rig"
)

const (
	// askTimeout bounds one of the test's own questions to a node.
	askTimeout = time.Second
	// leaderWait is how long a fault that wants the leader waits for one.
	leaderWait = 2 * time.Second
	// Every fiveVotersEvery-th seed has five voters, and the others three.
	fiveVotersEvery = 5
	// wholeRole takes the write that shows that the cluster is whole.
	wholeRole = "whole"
)

// A node is a controller on its rig.
type node struct {
	*harness.Node
	panel *rig.Panel
	// direct is a connection that no fault of the network touches.
	direct *grpc.ClientConn
	runs   []*harness.Process
	// mayExit is set while the present process has a reason to end.
	mayExit bool
}

// A cluster is the nodes. Only the goroutine that injects faults may start and stop them.
type cluster struct {
	t     *testing.T
	nodes []*node
	// voters are the nodes that vote whenever the cluster is whole. One more observes.
	voters []*node
}

func (r *run) plan(t *testing.T) {
	options := harness.Options{Voters: 3, Observers: 1, Proxied: !r.Namespaces, Flags: []string{"--retention", "5s"}}
	if r.Seed%fiveVotersEvery == 0 {
		options.Voters = 5
	}
	r.cluster = &cluster{t: t}
	var hosts *namespaces
	if r.Namespaces {
		hosts = newNamespaces(t)
	}
	options.Prepare = func(planned *harness.Node) {
		if hosts != nil {
			hosts.house(planned)
		}
		r.nodes = append(r.nodes, newNode(t, planned))
	}
	planned := harness.Plan(t, options)
	if len(r.StopAt) == 0 {
		r.planSecond(t, planned.Network, hosts)
	}
	if hosts == nil {
		r.network = newNetwork(proxy{planned.Network})
		for _, n := range r.nodes {
			n.Env = append(n.Env, "JEPSEN_SOURCE="+planned.Network.Source(n.Name).String())
		}
	} else {
		r.network = newNetwork(hosts)
	}
	r.voters = r.nodes[:options.Voters]
}

func newNode(t *testing.T, planned *harness.Node) *node {
	planned.Env = append(planned.Env, rig.DirVariable+"="+planned.Dir)
	if planned.ID%2 == 0 {
		planned.Flags = append(planned.Flags, "--feed-bytes", "32KiB") // Its readers are soon reset.
	}
	panel, err := rig.Open(planned.Dir)
	harness.Must(t, err)
	direct, err := rpc.Dial(planned.Listen)
	harness.Must(t, err)
	t.Cleanup(func() { direct.Close() })
	return &node{Node: planned, panel: panel, direct: direct}
}

func (c *cluster) observer() *node { return c.nodes[len(c.voters)] }

// minority is the most voters that may fail without the loss of the quorum.
func (c *cluster) minority() int { return (len(c.voters) - 1) / 2 }

func (c *cluster) addresses() string {
	var planned []*harness.Node
	for _, n := range c.nodes {
		planned = append(planned, n.Node)
	}
	return harness.Addresses(planned...)
}

func names(nodes ...*node) (list []string) {
	for _, n := range nodes {
		list = append(list, n.Name)
	}
	return list
}

func without(nodes []*node, left ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return slices.Contains(left, n) })
}

func running(nodes []*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !n.Running() })
}

// kill is "kill -9" of the nodes at one moment. It reports whether any was running.
func kill(nodes ...*node) bool {
	nodes = running(nodes)
	for _, n := range nodes {
		n.mayExit = true
		n.Process().Signal(syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.Kill()
	}
	return len(nodes) > 0
}

// revive starts the nodes that are down, or only the given ones.
func (r *run) revive(only ...*node) { r.reviveIn(r.cluster, only...) }

func (r *run) reviveIn(c *cluster, only ...*node) {
	for _, n := range c.nodes {
		if n.Running() || len(only) > 0 && !slices.Contains(only, n) {
			continue
		}
		if p := n.Process(); p != nil && !n.mayExit {
			lines := p.Stderr.Lines()
			r.trouble("%s had exited by itself: %v", n.Name, lines[max(0, len(lines)-1):])
			r.doomed.Store(true)
		}
		n.Start()
		n.runs, n.mayExit = append(n.runs, n.Process()), false
	}
}

// ask makes one of the test's own calls.
func ask[Request, Response any](call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	return call(ctx, request)
}

func (n *node) reads() pb.ClusterClient { return pb.NewClusterClient(n.direct) }

// leaderFirst returns the running voters in random order, but with the leader first if one of them leads soon.
func (c *cluster) leaderFirst(d dice) []*node {
	voters := running(shuffled(d, c.voters))
	ctx, cancel := context.WithTimeout(context.Background(), leaderWait)
	defer cancel()
	leads := make(chan int, len(voters))
	for i, n := range voters {
		go func() {
			for asking := true; asking; asking = sleep.For(ctx, stallTick) {
				if status, err := n.reads().GetStatus(ctx, &pb.GetStatusRequest{}); err == nil && status.LeaderId == n.ID {
					leads <- i
					return
				}
			}
		}()
	}
	select {
	case i := <-leads:
		voters[0], voters[i] = voters[i], voters[0]
	case <-ctx.Done():
	}
	return voters
}

// victim returns a running voter: the leader, two times in three.
func (c *cluster) victim(d dice) *node {
	voters := c.leaderFirst(d)
	if d.oneIn(3) {
		return voters[len(voters)-1]
	}
	return voters[0]
}

// whole returns nil if every node serves, and every voter votes from its present directory.
func (c *cluster) whole() error {
	for _, n := range c.nodes {
		if _, err := ask(n.reads().GetRevision, &pb.GetRevisionRequest{}); err != nil {
			return fmt.Errorf("%s does not serve: %w", n.Name, err)
		}
	}
	if _, err := ask(pb.NewAdminClient(c.observer().direct).OverwriteRoleData, &pb.OverwriteRoleDataRequest{Role: wholeRole, Data: "yes"}); err != nil {
		return fmt.Errorf("no write is taken: %w", err)
	}
	quorum, err := ask(c.nodes[0].reads().DescribeQuorum, &pb.DescribeQuorumRequest{})
	if err != nil {
		return err
	}
	absent := func(n *node) bool {
		identity, _ := raftnode.ReadIdentity(n.Dir) // Without one, it matches no voter.
		return !slices.ContainsFunc(quorum.Voters, func(v *pb.Replica) bool { return v.DirectoryId == identity.Directory && v.Reachable })
	}
	if len(quorum.Voters) != len(c.voters) || quorum.PendingChange != "" || slices.ContainsFunc(c.voters, absent) {
		return fmt.Errorf("the quorum is {%v}", quorum)
	}
	return nil
}

// saveLogs writes each node's output, with the times of the history.
func (r *run) saveLogs(dir string) {
	nodes := r.nodes
	if r.second != nil {
		nodes = slices.Concat(nodes, r.second.nodes)
	}
	kill(nodes...)
	for _, n := range nodes {
		var log strings.Builder
		for _, p := range n.runs {
			fmt.Fprintf(&log, "--- process %d\n", p.PID())
			for _, line := range p.Stderr.Lines() {
				fmt.Fprintf(&log, "%8.3f %s\n", r.At(line.At).Seconds(), line.Text)
			}
		}
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, n.Name+".log"), []byte(log.String()), 0o644)); err != nil {
			r.t.Error(err)
		}
	}
}
