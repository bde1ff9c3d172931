package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	nodeCount = 3
	// patience bounds a wait for a cluster to do what it should.
	patience     = time.Minute
	pollInterval = 50 * time.Millisecond
	probeTimeout = time.Second
	logTailBytes = 600

	// Ports come from below the range of outgoing connections, which could take that of a killed node.
	firstPort, portCount, portAttempts = 10_000, 22_000, 1000
)

type node struct {
	*process
	id  int
	dir string
	// address is for clients. Each system uses the spare ones as it likes.
	address string
	spare   [2]string
}

// A cluster is three running nodes of one contender.
type cluster struct {
	contender
	system
	options
	lean  bool
	dir   string
	nodes []*node
	locks []net.PacketConn
}

// start returns when every node serves. The cluster must be stopped even if it fails.
func (c *cluster) start(ctx context.Context) (err error) {
	// The data is not in the temporary directory, which may be in memory, where fsync does nothing.
	if c.dir, err = os.MkdirTemp(c.bin, "bench-data-"); err != nil {
		return err
	}
	for id := 1; id <= nodeCount; id++ {
		n := &node{id: id, dir: filepath.Join(c.dir, fmt.Sprint(id))}
		c.nodes = append(c.nodes, n)
		if err := errors.Join(os.Mkdir(n.dir, 0o700), c.reserve(&n.address), c.reserve(&n.spare[0]), c.reserve(&n.spare[1])); err != nil {
			return err
		}
	}
	for _, n := range c.nodes {
		if err := c.startNode(n); err != nil {
			return err
		}
	}
	_, err = c.leader(ctx)
	return err
}

// reserve finds a free port. The UDP port of the same number locks it, as in the test harness.
func (c *cluster) reserve(address *string) error {
	for range portAttempts {
		*address = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		lock, err := net.ListenPacket("udp", *address)
		if err != nil {
			continue
		}
		c.locks = append(c.locks, lock)
		if listener, err := net.Listen("tcp", *address); err == nil {
			return listener.Close()
		}
	}
	return errors.New("no free port on loopback")
}

func (c *cluster) startNode(n *node) error {
	args, err := c.command(c, n)
	if err != nil {
		return err
	}
	log, err := os.Create(n.dir + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, log, log
	n.process, err = startProcess(cmd)
	return err
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		if n.process != nil {
			n.stop()
		}
	}
	for _, lock := range c.locks {
		lock.Close()
	}
	os.RemoveAll(c.dir)
}

// list joins what describe says of each node.
func (c *cluster) list(separator string, describe func(*node) string) string {
	var parts []string
	for _, n := range c.nodes {
		parts = append(parts, describe(n))
	}
	return strings.Join(parts, separator)
}

func (c *cluster) others(n *node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool { return other == n })
}

// leader waits until every node serves and exactly one leads.
func (c *cluster) leader(ctx context.Context) (*node, error) { return c.leaderAmong(ctx, c.nodes) }

func (c *cluster) leaderAmong(ctx context.Context, nodes []*node) (*node, error) {
	var leaders []*node
	err := eventually(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		leaders = nil
		for _, n := range nodes {
			leads, err := c.leads(ctx, n)
			if err != nil {
				log, _ := os.ReadFile(n.dir + ".log")
				return fmt.Errorf("node %d does not serve: %w; its log ends %q", n.id, err, log[max(0, len(log)-logTailBytes):])
			}
			if leads {
				leaders = append(leaders, n)
			}
		}
		return expect("leaders", len(leaders), 1)
	})
	if err != nil {
		return nil, err
	}
	return leaders[0], nil
}

// cpu sums the nodes' CPU time.
func (c *cluster) cpu() (sum time.Duration, err error) {
	for _, n := range c.nodes {
		used, failure := n.cpu()
		sum, err = sum+used, errors.Join(err, failure)
	}
	return sum, err
}

// rss returns the largest node's resident memory, and that of all.
func (c *cluster) rss() (largest, sum float64, err error) {
	for _, n := range c.nodes {
		size, failure := n.rss()
		largest, sum, err = max(largest, size), sum+size, errors.Join(err, failure)
	}
	return largest, sum, err
}
