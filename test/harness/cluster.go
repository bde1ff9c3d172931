//go:build linux

package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Options describe a cluster. The zero value is three voters with default settings, founded with --voters.
type Options struct {
	Voters, Observers int
	// Grown starts one node alone, and has the others join with --bootstrap-servers and --voter.
	Grown bool
	// Proxied puts a Network in front of every node.
	Proxied bool
	// Name replaces "node" in the nodes' names, and Network is another cluster's to share.
	Name    string
	Network *Network
	// Flags go to every node.
	Flags []string
	// DialOptions go to the nodes' Conn, such as the credentials for nodes with TLS.
	DialOptions []grpc.DialOption
	// Prepare is called with each new node before its first start.
	Prepare func(*Node)
}

// A Cluster is a set of nodes, with ids from 1.
type Cluster struct {
	// Nodes holds every node ever made, running or not; Nodes[i] has id i+1.
	Nodes []*Node
	// Network is nil unless the cluster is Proxied.
	Network *Network

	t       testing.TB
	options Options
	dir     string
}

// New starts a cluster, and waits until every node serves and every voter votes.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := Plan(t, options)
	for _, n := range c.Nodes {
		n.Start()
	}
	c.AwaitVoters(c.Nodes[:c.options.Voters]...)
	for _, n := range c.Nodes {
		n.AwaitReady()
	}
	return c
}

// Plan is New, but starts no node.
func Plan(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Voters == 0 {
		options.Voters = 3
	}
	c := &Cluster{t: t, options: options, dir: t.TempDir(), Network: options.Network}
	if options.Proxied {
		c.Network = newNetwork(t)
	}
	for range options.Voters + options.Observers {
		c.NewNode()
	}
	voters := c.Nodes[:options.Voters]
	for i, n := range c.Nodes {
		switch {
		case i >= options.Voters:
			n.Join = []string{"--bootstrap-servers", Addresses(voters...)}
		case !options.Grown:
			n.Join = []string{"--voters", VoterList(voters...)}
		case i > 0:
			n.Join = []string{"--bootstrap-servers", Addresses(voters[:i]...), "--voter"}
		}
	}
	return c
}

// NewNode makes the next node, with no Join flags, and does not start it.
func (c *Cluster) NewNode() *Node {
	id := int32(len(c.Nodes) + 1)
	name := fmt.Sprint(cmp.Or(c.options.Name, "node"), "-", id)
	n := &Node{ID: id, Name: name, Dir: filepath.Join(c.dir, name), Flags: slices.Clone(c.options.Flags), cluster: c}
	n.Move()
	if c.options.Prepare != nil {
		c.options.Prepare(n)
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Add starts a new node that joins through the running ones, and waits until it serves. It is an
// observer unless the flags hold --voter.
func (c *Cluster) Add(flags ...string) *Node {
	c.t.Helper()
	n := c.NewNode()
	n.Join = append([]string{"--bootstrap-servers", Addresses(c.Running()...)}, flags...)
	n.Start()
	n.AwaitReady()
	return n
}

// Node returns the node with the id.
func (c *Cluster) Node(id int32) *Node { return c.Nodes[id-1] }

// Running returns the nodes that have a process, but for the given ones.
func (c *Cluster) Running(except ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.Running() || slices.Contains(except, n) })
}

// KillAll kills the running nodes at the same moment.
func (c *Cluster) KillAll() {
	running := c.Running()
	for _, n := range running {
		n.Process().Signal(syscall.SIGKILL)
	}
	for _, n := range running {
		n.Kill()
	}
}

// FindLeader returns the node, other than the given ones, that a majority confirms as leader now.
func (c *Cluster) FindLeader(except ...*Node) (*Node, error) {
	problems := []error{errors.New("no node leads")}
	for _, n := range c.Running(except...) {
		status, err := n.Status()
		if err == nil && status.LeaderId == n.ID {
			return n, nil
		}
		problems = append(problems, err)
	}
	return nil, errors.Join(problems...)
}

// Leader waits for a leader other than the given nodes.
func (c *Cluster) Leader(except ...*Node) (leader *Node) {
	c.t.Helper()
	Eventually(c.t, "a leader", func() (err error) {
		leader, err = c.FindLeader(except...)
		return err
	})
	return leader
}

// AwaitVoters waits until exactly these nodes vote, each reachable at its present address, and no
// change is under way.
func (c *Cluster) AwaitVoters(voters ...*Node) (quorum *pb.DescribeQuorumResponse) {
	c.t.Helper()
	Eventually(c.t, "the voters "+VoterList(voters...), func() error {
		leader, err := c.FindLeader()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		if quorum, err = leader.Cluster().DescribeQuorum(ctx, &pb.DescribeQuorumRequest{}); err != nil {
			return err
		}
		missing := func(n *Node) bool {
			return !slices.ContainsFunc(quorum.Voters, func(r *pb.Replica) bool {
				return r.Id == n.ID && r.Address == n.Address && r.Reachable
			})
		}
		if len(quorum.Voters) != len(voters) || quorum.PendingChange != "" || slices.ContainsFunc(voters, missing) {
			return fmt.Errorf("the quorum is %v", quorum)
		}
		return nil
	})
	return quorum
}

// Addresses lists the nodes as --bootstrap-servers takes them.
func Addresses(nodes ...*Node) string {
	return list(nodes, func(n *Node) string { return n.Address })
}

// VoterList lists the nodes as --voters takes them.
func VoterList(nodes ...*Node) string {
	return list(nodes, func(n *Node) string { return fmt.Sprintf("%d@%s", n.ID, n.Address) })
}

func list(nodes []*Node, entry func(*Node) string) string {
	entries := make([]string, len(nodes))
	for i, n := range nodes {
		entries[i] = entry(n)
	}
	return strings.Join(entries, ",")
}

// Client returns a Go client of all the nodes, which is closed when the test ends. The name labels
// it in the rules of a Network.
func (c *Cluster) Client(name string, options ...client.Option) *client.Client {
	c.t.Helper()
	if c.Network != nil {
		options = append([]client.Option{client.WithDialOptions(grpc.WithContextDialer(c.Network.Dialer(name)))}, options...)
	}
	made, err := client.New(Addresses(c.Nodes...), options...)
	Must(c.t, err)
	c.t.Cleanup(func() { made.Close() })
	return made
}

// Start starts any program, with ROLLCALL_BOOTSTRAP_SERVERS set unless it is a node, and makes it
// known to the Network.
func (c *Cluster) Start(command Command) *Process {
	c.t.Helper()
	if !slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.Name == command.Name }) {
		command.Env = append([]string{"ROLLCALL_BOOTSTRAP_SERVERS=" + Addresses(c.Nodes...)}, command.Env...)
	}
	if c.Network == nil {
		return Start(c.t, command)
	}
	p, err := c.Network.callers.start(c.t, command)
	Must(c.t, err)
	return p
}

// Spawn starts a client command of the controller, such as "run" or "watch", against this cluster.
func (c *Cluster) Spawn(name string, args ...string) *Process {
	c.t.Helper()
	return c.Start(Command{Name: name, Args: append([]string{binary}, args...)})
}

// CLI runs a client command against this cluster, to its end.
func (c *Cluster) CLI(args ...string) Result {
	c.t.Helper()
	return c.Spawn("cli", args...).Result()
}

// MustCLI is CLI for a command that must succeed, and returns its stdout.
func (c *Cluster) MustCLI(args ...string) string {
	c.t.Helper()
	result := c.CLI(args...)
	if result.Code != 0 {
		c.t.Fatalf("controller %s exited with %d: %s", strings.Join(args, " "), result.Code, result.Stderr)
	}
	return result.Stdout
}
