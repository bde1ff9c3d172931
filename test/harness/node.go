//go:build linux

package harness

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// probeTimeout bounds one question to a node that may be paused or cut off.
const probeTimeout = 500 * time.Millisecond

// A Node is one controller, over all its runs. Its fields may be changed while it is down, by the
// goroutine that starts it.
type Node struct {
	ID int32
	// Name is "node-ID", which labels it in the rules of a Network.
	Name string
	Dir  string
	// Address is the advertised one. It differs from Listen only if the cluster has a Network.
	Address, Listen, HTTP string
	// Join holds the flags by which it finds its cluster, such as --voters. Flags holds all others,
	// and can override any.
	Join, Flags []string
	Env         []string
	// Wrapper goes before the command, as "prlimit --fsize=N" does. It must end in an exec.
	Wrapper []string
	// Disk, if set, can hang the node's syncs.
	Disk *Disk

	cluster *Cluster
	process atomic.Pointer[Process]
	conn    atomic.Pointer[grpc.ClientConn]
	gate    *gate
}

// Start runs the node, and does not wait for it.
func (n *Node) Start() {
	t := n.cluster.t
	t.Helper()
	if n.Running() {
		t.Fatalf("%s is running already", n.Name)
	}
	n.gate.close()
	args := []string{binary, "serve", "--node-id", fmt.Sprint(n.ID), "--data-dir", n.Dir,
		"--listen", n.Listen, "--advertise", n.Address, "--http-listen", n.HTTP}
	p := n.cluster.Start(Command{Name: n.Name, Args: slices.Concat(n.Wrapper, args, n.Join, n.Flags), Env: n.Env, Disk: n.Disk})
	n.process.Store(p)
	if network := n.cluster.Network; network != nil {
		n.gate = network.open(n.Name, n.Address, n.Listen, p.Done())
	}
}

// Process returns the latest run, or nil before the first.
func (n *Node) Process() *Process { return n.process.Load() }

// Running reports whether the node has a process, paused or not.
func (n *Node) Running() bool { return n.Process() != nil && n.Process().Running() }

// Kill is "kill -9", and waits until the process is gone.
func (n *Node) Kill() {
	n.gate.close() // Peers that redial must be refused, as they would be without the proxy.
	n.Process().Kill()
}

// Term stops the node with SIGTERM, and fails the test unless it exits with 0.
func (n *Node) Term() {
	n.cluster.t.Helper()
	if code := n.Process().Term(); code != 0 {
		n.cluster.t.Errorf("%s exited with %d on SIGTERM", n.Name, code)
	}
}

// Pause sends SIGSTOP.
func (n *Node) Pause() { n.Process().Pause() }

// Resume sends SIGCONT.
func (n *Node) Resume() { n.Process().Resume() }

// Wipe empties the data directory of a node that is down.
func (n *Node) Wipe() { Must(n.cluster.t, os.RemoveAll(n.Dir)) }

// Move gives a node that is down new addresses. Nothing listens at the old ones again.
func (n *Node) Move() {
	t := n.cluster.t
	n.Listen, n.HTTP = freeport.Address(t), freeport.Address(t)
	if n.Address = n.Listen; n.cluster.Network != nil {
		n.Address = freeport.Address(t)
	}
	conn, err := rpc.Dial(n.Listen, n.cluster.options.DialOptions...)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	n.conn.Store(conn)
}

// Conn is a plain gRPC connection to this node alone. No rule of a Network touches it.
func (n *Node) Conn() *grpc.ClientConn { return n.conn.Load() }

// Cluster returns the node's Cluster service, over Conn.
func (n *Node) Cluster() pb.ClusterClient { return pb.NewClusterClient(n.Conn()) }

// URL returns the address of an HTTP path on this node.
func (n *Node) URL(path string) string { return "http://" + n.HTTP + path }

// Status makes a linearizable read on this node, and gives up soon.
func (n *Node) Status() (*pb.GetStatusResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	return n.Cluster().GetStatus(ctx, &pb.GetStatusRequest{})
}

// AwaitReady waits until the node serves linearizable reads.
func (n *Node) AwaitReady() {
	t := n.cluster.t
	t.Helper()
	Eventually(t, n.Name+" to serve", func() error {
		if !n.Running() {
			t.Fatalf("%s is not running", n.Name)
		}
		_, err := n.Status()
		return err
	})
}
