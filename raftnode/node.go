package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/rounds"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

const (
	defaultLeaderTimeout = 400 * time.Millisecond
	defaultDiskTimeout   = 2 * time.Second
	pingsPerTimeout      = 8

	// maxAppendEntries bounds the entries that the library hands over at once.
	maxAppendEntries = 16
	// closeTimeout bounds the wait for a write that may never return.
	closeTimeout = 10 * time.Second
	never        = 100 * 365 * 24 * time.Hour
)

func (c Config) pingInterval() time.Duration {
	return max(c.LeaderTimeout/pingsPerTimeout, time.Millisecond)
}

// fallbackTimeout is for the library's own timers, and for giving up a connection.
func (c Config) fallbackTimeout() time.Duration { return max(2*time.Second, 5*c.LeaderTimeout) }

// Node is a running Raft server. It is safe for concurrent use.
type Node struct {
	*crew
	config Config
	id     ID
	log    *slog.Logger

	raft    *raft.Raft
	store   *store
	fsm     *fsm
	peers   *peers
	inbox   *inbox
	tracker *tracker
	elector *elector
	monitor *monitor
	reads   *rounds.Rounds
	// spell is the latest Leadership, which may not be ready yet, or be over.
	spell atomic.Pointer[Leadership]

	compactBell bell
	closing     atomic.Bool
	stopped     chan struct{}
	closeErr    error // Set before stopped is closed.
}

// Open restores the latest snapshot and starts the server.
func Open(config Config) (*Node, error) {
	return open(config, func(db backend) backend { return db })
}

func open(config Config, wrap func(backend) backend) (*Node, error) {
	if config.Dir == nil || config.Machine == nil || config.Dial == nil || config.Advertise == "" {
		return nil, errors.New("a node needs a data directory, a state machine, a dialer and an address")
	}
	if config.LeaderTimeout < 0 || config.DiskTimeout < 0 {
		return nil, errors.New("the leader and disk timeouts must be positive")
	}
	config.LeaderTimeout = cmp.Or(config.LeaderTimeout, defaultLeaderTimeout)
	config.DiskTimeout = cmp.Or(config.DiskTimeout, defaultDiskTimeout)
	n := &Node{
		crew: newCrew(), config: config, id: config.Dir.Identity().ID,
		log:   cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).With("component", "raft"),
		reads: rounds.New(), compactBell: newBell(), stopped: make(chan struct{}),
	}
	var err error
	if n.store, err = openStore(n.crew, config.Dir, wrap); err != nil {
		n.cancel(err)
		return nil, err
	}
	n.store.appending = n.sendEarly
	n.fsm = &fsm{n: n}
	n.fsm.configuration.Store(&Configuration{})
	n.peers = &peers{n: n, byID: map[ID]*peer{}}
	n.inbox = &inbox{n: n, turn: newTurn(), rpcs: make(chan raft.RPC)}
	n.tracker = &tracker{n: n, bell: newBell()}
	n.elector = &elector{n: n, bell: newBell()}
	n.monitor = newMonitor(n)
	n.peers.get(n.id).tell(config.Advertise)

	if n.raft, err = raft.NewRaft(n.libraryConfig(), n.fsm, n.store, n.store, n.store.snapshots, transport{n}); err != nil {
		n.cancel(err)
		return nil, errors.Join(n.Err(), n.store.db.Close())
	}
	n.store.live.Store(true)
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		n.monitor.bell.ring()
		return false
	}))
	n.monitor.refresh()
	for _, loop := range []func(){n.monitor.run, n.tracker.run, n.elector.run, n.compact, n.serveReads} {
		n.spawn(loop)
	}
	go n.shutDownWhenStopped()
	return n, nil
}

func (n *Node) libraryConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = n.id.serverID()
	c.Logger = libraryLogger(n.log)
	c.HeartbeatTimeout = n.config.fallbackTimeout()
	c.ElectionTimeout = c.HeartbeatTimeout
	c.LeaderLeaseTimeout = c.HeartbeatTimeout
	c.CommitTimeout = time.Second // Pings carry commit notices.
	c.MaxAppendEntries = maxAppendEntries
	c.BatchApplyCh = true // So that Apply does not block behind a stalled disk.
	c.ShutdownOnRemove = false
	c.SnapshotInterval = never
	c.TrailingLogs = math.MaxUint64
	c.NoLegacyTelemetry = true
	return c
}

// shutDownWhenStopped relies on the node's context having ended every transport
// call, because the library waits for those.
func (n *Node) shutDownWhenStopped() {
	<-n.ctx.Done()
	n.monitor.refresh()
	err := n.raft.Shutdown().Error()
	n.wait()
	n.closeErr = errors.Join(err, n.store.db.Close())
	close(n.stopped)
}

// Register adds the peer service, rollcall.peer.v1.Raft, to a server. Its
// messages stay below gRPC's default size limit.
func (n *Node) Register(s grpc.ServiceRegistrar) { peerv1.RegisterRaftServer(s, &service{n: n}) }

// Bootstrap founds a cluster, after Adopt. Every founder calls it with the same
// voters, in any order. It returns ErrBootstrapped if the node has Raft state,
// which a founder may treat as success: a faster one has reached it.
func (n *Node) Bootstrap(voters []ID) error {
	if n.config.Dir.Identity().ClusterID == "" {
		return errors.New("the data directory must adopt a cluster before founding it")
	}
	if !slices.Contains(voters, n.id) {
		return fmt.Errorf("this node, %s, is not among the founding voters", n.id)
	}
	founders := Configuration{Index: 1, Voters: slices.SortedFunc(slices.Values(voters), compareIDs)}
	for i, id := range founders.Voters {
		if !id.valid() || i > 0 && id.Node == founders.Voters[i-1].Node {
			return fmt.Errorf("founding voter %q needs a directory id and a node id of its own", id)
		}
	}
	if err := n.inbox.found(founders); err != nil {
		return err
	}
	n.monitor.presume(founders)
	return nil
}

func compareIDs(a, b ID) int {
	return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Directory, b.Directory))
}

// latest returns the configuration that Raft acts on, which may be uncommitted.
// The library does not reveal its index.
func (n *Node) latest() Configuration {
	return fromRaft(0, n.raft.GetConfiguration().Configuration())
}

// Done is closed when the node stops, by Close or by a fatal error.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err returns nil while the node runs, then ErrClosed or the fatal error.
func (n *Node) Err() error { return context.Cause(n.ctx) }

// Close hands leadership over if it can, stops the node and ends its peer
// streams. Call it before stopping the gRPC server, and after a fatal error too.
func (n *Node) Close() error {
	if l := n.Leadership(); !n.closing.Swap(true) && l != nil {
		ctx, cancel := context.WithTimeout(n.ctx, 2*n.config.LeaderTimeout)
		if err := l.Transfer(ctx, ID{}); err != nil {
			n.log.Debug("stopping without a handover", "err", err)
		} else {
			// The successor may need this node's vote.
			_ = n.monitor.changed.await(ctx, func() bool { s := n.Status(); return s.HasLeader && !s.IsLeader })
		}
		cancel()
	}
	n.cancel(ErrClosed)
	select {
	case <-n.stopped:
		return n.closeErr
	case <-time.After(closeTimeout):
		return fmt.Errorf("work on data directory %q has not returned in %s; check the disk", n.config.Dir.path, closeTimeout)
	}
}
