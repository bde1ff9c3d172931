// Package inprocess runs real nodes inside a test, on loopback ports and temporary directories.
// It serves rollcalltest, and the tests that need a node's own settings, options or log.
package inprocess

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/internal/server"
)

// Patience bounds each wait for a node, generously, for the sake of busy machines.
const Patience = time.Minute

// A Node is a directory and settings, which a test may change between runs.
type Node struct {
	config.Settings
	// Server is the latest run, and nil before the first.
	*server.Server
	// Logger writes to what Logged returns, unless it is replaced.
	Logger *slog.Logger

	t   testing.TB
	log log
}

// New returns a node that has not been started. It is stopped when the test ends, and a test that
// has failed then prints its log.
func New(t testing.TB, id int32) *Node {
	t.Helper()
	n := &Node{Settings: config.Default(), t: t}
	n.Logger = slog.New(slog.NewTextHandler(&n.log, nil))
	n.NodeID, n.DataDir, n.Listen, n.HTTPListen = id, t.TempDir(), freeport.Address(t), "127.0.0.1:0"
	t.Cleanup(func() {
		if n.Server != nil {
			_ = n.Close() // Whether it may end with an error is for the test to say.
		}
		if logged := n.Logged(); t.Failed() && logged != "" {
			t.Logf("node %d:\n%s", n.NodeID, logged)
		}
	})
	return n
}

// Entry returns the node as it stands in a list of voters.
func (n *Node) Entry() string { return fmt.Sprintf("%d@%s", n.NodeID, n.Listen) }

// Start runs the node with its present settings. It does not wait for a leader.
func (n *Node) Start(options ...server.Option) (err error) {
	n.Server, err = server.Start(n.Settings, n.Logger, options...)
	return err
}

// AwaitReady blocks until the node has caught up with a leader, or fails the test.
func (n *Node) AwaitReady() {
	n.t.Helper()
	select {
	case <-n.Ready():
	case <-n.Done():
		n.t.Fatalf("Rollcall's node %d stopped: %v", n.NodeID, n.Err())
	case <-time.After(Patience):
		n.t.Fatalf("Rollcall's node %d found no leader in %v", n.NodeID, Patience)
	}
}

// Logged returns what all runs of the node have logged.
func (n *Node) Logged() string {
	n.log.mu.Lock()
	defer n.log.mu.Unlock()
	return n.log.text.String()
}

type log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}
