package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	zookeeperTick, zookeeperTunedTick = 2 * time.Second, 100 * time.Millisecond
	// zookeeperReads is how many reads a loading reader has in flight. The Go client has no batch of reads.
	zookeeperReads = 256
	// zookeeperBuffer replaces the client's two buffers of 1.5 MiB, for a client that hosts one member.
	zookeeperBuffer = 4096
	// These replace the client's pause of a second when no server would have it.
	zookeeperPause, zookeeperEagerPause = 500 * time.Millisecond, 2 * time.Millisecond
	// zookeeperEagerHandshake gives up on a server that accepts during an election and does not
	// answer. The client would wait for minutes.
	zookeeperEagerHandshake = 200 * time.Millisecond
)

// In zookeeper, a member is an ephemeral node. A node's spare addresses are for the quorum and for elections.
type zookeeper struct{}

func (zookeeper) version(o options) (string, error) {
	out, err := exec.Command("java", "-cp", o.zookeeperJar, "org.apache.zookeeper.version.VersionInfoMain").Output()
	if err != nil {
		return "", fmt.Errorf("cannot run ZooKeeper from %s: %w; install it with \"apt-get install zookeeper\", or leave it out with SYSTEMS=rollcall,etcd", o.zookeeperJar, err)
	}
	java, err := exec.Command("java", "--version").Output()
	runtime, _, _ := strings.Cut(string(java), "\n")
	return strings.TrimSpace(string(out)) + " on " + runtime, err
}

func (z zookeeper) command(c *cluster, n *node) ([]string, error) {
	heap := []string{"-XX:+UseParallelGC", "-Xms1g", "-Xmx1g"}
	if c.lean {
		heap = []string{"-XX:+UseSerialGC", "-Xms32m", "-Xmx2g", "-XX:MaxNewSize=32m", "-XX:MinHeapFreeRatio=20"}
	}
	port := func(address string) string { return address[strings.IndexByte(address, ':')+1:] }
	tick := z.quickTimeout(c.Tuned) / 2
	settings := fmt.Sprintf(`tickTime=%d
initLimit=10
syncLimit=5
minSessionTimeout=%d
maxSessionTimeout=%d
dataDir=%s
clientPortAddress=127.0.0.1
clientPort=%s
clientPortListenBacklog=4096
maxClientCnxns=0
admin.enableServer=false
%s
`, tick.Milliseconds(), tick.Milliseconds(), longTimeout.Milliseconds(), n.dir, port(n.address),
		c.list("\n", func(n *node) string { return fmt.Sprintf("server.%d=%s:%s", n.id, n.spare[0], port(n.spare[1])) }))
	config, logger := filepath.Join(n.dir, "zoo.cfg"), filepath.Join(filepath.Dir(c.zookeeperJar), "slf4j-simple.jar")
	return slices.Concat([]string{"java"}, heap, []string{"-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
			"-cp", c.zookeeperJar + ":" + logger, "org.apache.zookeeper.server.quorum.QuorumPeerMain", config}),
		errors.Join(os.WriteFile(config, []byte(settings), 0o600), os.WriteFile(filepath.Join(n.dir, "myid"), fmt.Append(nil, n.id), 0o600))
}

// zookeeperStatus returns one field of a node's answer to the "srvr" command.
func zookeeperStatus(ctx context.Context, n *node, name string) (string, error) {
	c, err := dialFirst(ctx, n.address)
	if err != nil {
		return "", err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if _, err := io.WriteString(c, "srvr"); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(c)
	if value := field(string(answer), name); value != "" {
		return value, nil
	}
	return "", errors.Join(fmt.Errorf("it answers %q", answer), err)
}

func (zookeeper) leads(ctx context.Context, n *node) (bool, error) {
	mode, err := zookeeperStatus(ctx, n, "Mode")
	return mode == "leader", err
}

func (zookeeper) beats(ctx context.Context, leader *node, _ *host) (float64, error) {
	packets, err := zookeeperStatus(ctx, leader, "Received")
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(packets, 64)
}

// quickTimeout is the shortest session that ZooKeeper allows by default: two ticks.
func (zookeeper) quickTimeout(tuned bool) time.Duration {
	if tuned {
		return 2 * zookeeperTunedTick
	}
	return 2 * zookeeperTick
}

// beating has a shorter timeout than the others', since the client always pings at a third of it.
func (zookeeper) beating() terms { return terms{Timeout: 3 * time.Second, Beat: time.Second} }

func (zookeeper) dial(ctx context.Context, to target) (conn, error) {
	hosts, receive, send := &zookeeperHosts{pause: zookeeperPause, handshake: patience}, 0, 1<<20
	if to.Eager {
		hosts.pause, hosts.handshake = zookeeperEagerPause, zookeeperEagerHandshake
	}
	if to.Terms.Beat != 0 {
		receive, send = zookeeperBuffer, zookeeperBuffer
	}
	c, _, err := zk.Connect(to.Addresses, cmp.Or(to.Terms.Timeout, longTimeout), zk.WithHostProvider(hosts),
		zk.WithLogger(log.New(io.Discard, "", 0)), zk.WithMaxBufferSize(receive), zk.WithMaxConnBufferSize(send),
		zk.WithDialer(func(string, string, time.Duration) (net.Conn, error) { return hosts.dial(ctx, to.Addresses) }))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, c.Close) // Its calls take no context.
	return zookeeperConn{c}, nil
}

// zookeeperHosts paces and bounds the attempts to connect. One goroutine of the client calls it.
type zookeeperHosts struct {
	pause, handshake time.Duration
	tried            bool
	giveUp           *time.Timer
}

func (h *zookeeperHosts) dial(ctx context.Context, addresses []string) (net.Conn, error) {
	c, err := dialFirst(ctx, addresses...)
	if err == nil {
		h.giveUp = time.AfterFunc(h.handshake, func() { c.Close() })
	}
	return c, err
}

func (*zookeeperHosts) Init([]string) error { return nil }
func (*zookeeperHosts) Len() int            { return 1 }

func (h *zookeeperHosts) Connected() {
	h.tried = false
	h.giveUp.Stop()
}

func (h *zookeeperHosts) Next() (string, bool) {
	if h.tried {
		time.Sleep(h.pause)
	}
	h.tried = true
	return zookeeperName, false
}
