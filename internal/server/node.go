package server

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/links"
	"github.com/rollcall/rollcall/internal/metrics"
	"github.com/rollcall/rollcall/internal/quorum"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

// A node holds the parts that the services share, and tracks the part that it plays in the cluster.
type node struct {
	settings config.Settings
	log      *slog.Logger
	// ctx ends when the node stops, and with it every wait and stream.
	ctx      context.Context
	cancel   context.CancelFunc
	stopping atomic.Bool

	dir     *raftnode.Dir
	raft    *raftnode.Node
	replica *replica.Replica
	quorum  *quorum.Manager
	peers   *peers
	door    *door
	// groups is made when it is first needed, which is never without TLS.
	groups  func() *epochGroups
	health  *health.Checker
	metrics *metrics.Metrics

	// backups counts those that are being sent.
	backups atomic.Int32

	role  atomic.Pointer[role]
	ready chan struct{}
	// currentAt is when the node last knew that its record was current.
	currentAt atomic.Pointer[time.Time]
}

// A role is the node's part in the cluster at one moment. It is never modified.
type role struct {
	*quorum.View
	history feed.History
	// feed is the replica's, or on an observer the copy's.
	feed *feed.Feed
	copy *observer
	// loaded: the feed has been current since the node started, so that stale reads may use it.
	loaded bool
	// current: the feed is loaded, and the node is in touch with a leader.
	current bool
	// term and leadership are set while the node leads.
	term       *leader.Term
	leadership *raftnode.Leadership
	// over is closed when another role has replaced this one.
	over chan struct{}
}

func openNode(settings config.Settings, log *slog.Logger, options []Option) (_ *node, err error) {
	n := &node{settings: settings, log: log, replica: replica.New(settings.NodeID, settings.FeedBytes), ready: make(chan struct{})}
	n.groups = sync.OnceValue(func() *epochGroups { return new(epochGroups) })
	if n.door, err = newDoor(settings); err != nil {
		return nil, err
	}
	plan := quorum.Config{
		Advertise: settings.Advertise, WantVoter: settings.Voter, ClusterID: settings.ClusterID, Records: records{n.replica},
		RequestTimeout: settings.RequestTimeout, RetryBackoff: settings.RetryBackoff, DialOptions: n.door.dialOptions(), Logger: log,
		Revision: func() uint64 { return n.role.Load().feed.Revision() }, Behind: n.door.gate.Behind,
	}
	for _, option := range options {
		option(&plan)
	}
	if settings.Voters != "" {
		if plan.Voters, err = bootstrap.ParseVoters(settings.Voters); err != nil {
			return nil, fmt.Errorf("--voters: %w", err)
		}
	}
	if settings.BootstrapServers != "" {
		if plan.BootstrapServers, err = bootstrap.ParseServers(settings.BootstrapServers); err != nil {
			return nil, fmt.Errorf("--bootstrap-servers: %w", err)
		}
	}
	if n.dir, err = raftnode.OpenDir(settings.DataDir, settings.NodeID); err != nil {
		return nil, err
	}
	defer closeOnError(&err, n.dir)
	plan.Dir = n.dir
	if n.quorum, err = quorum.New(plan); err != nil {
		return nil, err
	}
	n.role.Store(&role{View: n.quorum.View(), feed: n.replica.Feed(), over: make(chan struct{})})
	n.raft, err = raftnode.Open(raftnode.Config{
		Dir: n.dir, Machine: n.replica, Advertise: settings.Advertise, Logger: log,
		LeaderTimeout: settings.LeaderTimeout, DiskTimeout: settings.DiskTimeout,
		OnAddress: n.quorum.OnAddress, OnRefused: n.quorum.OnRefused,
		Dial: func(address string) (*grpc.ClientConn, error) {
			return rpc.Dial(address, append(raftnode.DialOptions(), n.door.dialOptions()...)...)
		},
	})
	if err != nil {
		return nil, err
	}
	n.quorum.Attach(n.raft)
	n.peers = newPeers(n.door.dialOptions())
	n.health, n.metrics = n.newChecker(), metrics.New(n.sample)
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n, nil
}

func (n *node) close() error {
	n.peers.close()
	return n.dir.Close()
}

// followRole publishes a new role whenever Raft or the quorum changes, and owns the work that
// belongs to a role: a leader's duties and an observer's copying.
func (n *node) followRole(ctx context.Context) error {
	var spell, copying sync.WaitGroup
	defer spell.Wait()
	defer copying.Wait()
	copyChanged := make(chan struct{}, 1)
	for {
		raftChanged, quorumChanged := n.raft.Changed(), n.quorum.Changed()
		old, status := n.role.Load(), n.raft.Status()
		next := &role{View: n.quorum.View(), feed: n.replica.Feed(), copy: old.copy, leadership: n.raft.Leadership(), over: make(chan struct{})}
		next.history = feed.NewHistory(next.ClusterID, next.HistoryID)

		if next.term = old.term; next.leadership != old.leadership {
			spell.Wait()
			if next.term = nil; next.leadership != nil {
				linked := links.NewRunner(next.leadership, n.linksConfig())
				next.term = leader.Begin(next.leadership, n.replica, n.detectorConfig(), n.log, n.metrics.CountEvent, linked.Notice)
				spell.Go(linked.Run)
				line := fmt.Sprintf("node %d leads term %d", n.settings.NodeID, next.leadership.Term())
				spell.Go(func() { next.term.Run(line, n.quorum.Behind) })
			}
		}

		// A new voter keeps serving its copy until its replica has caught up.
		if next.copy != nil && !next.Observer && status.CaughtUp {
			next.copy.stop()
			next.copy = nil
		}
		if upstream := n.quorum.Upstream(); next.copy == nil && next.Observer && next.ClusterID != "" && upstream != nil {
			next.copy = newObserver(ctx, upstream, n.settings, copyChanged)
			copying.Go(func() { next.copy.follow(n.log) })
			copying.Go(next.copy.ask)
		}
		if next.copy != nil {
			next.feed, next.loaded, next.current = next.copy.feed, next.copy.loaded.Load(), next.copy.current.Load()
		} else {
			next.loaded, next.current = status.CaughtUp, status.CaughtUp && status.InTouch && !next.Observer
		}
		next.current = next.current && next.Leader != nil

		n.publish(old, next)
		select {
		case <-raftChanged:
		case <-quorumChanged:
		case <-copyChanged:
		case <-ctx.Done():
			return nil
		}
	}
}

func (n *node) publish(old, next *role) {
	if old.current || next.current || next.loaded && !old.loaded {
		n.currentAt.Store(new(time.Now()))
	}
	n.role.Store(next)
	close(old.over)
	if next.Leader != nil {
		n.peers.leaderIs(next.Leader)
	}
	select {
	case <-n.ready:
	default:
		if next.current && (next.term != nil || next.Leader.LeaderId != n.settings.NodeID) {
			n.health.Expire()
			close(n.ready)
		}
	}
}

func (n *node) detectorConfig() membership.DetectorConfig {
	s := n.settings
	return membership.DetectorConfig{Interval: s.HeartbeatInterval, MaxRate: s.MaxHeartbeatRate,
		Missed: s.MissedHeartbeats, Received: s.ReceivedHeartbeats, Retention: s.Retention, Capacity: n.capacity()}
}

// keepTime counts the time spent in touch with a leader, and lets go of what has expired.
func (n *node) keepTime(ctx context.Context) error {
	ticker := time.NewTicker(replica.MaxContactStep / 2)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		now, r := time.Now(), n.role.Load()
		if n.raft.Status().InTouch {
			n.replica.AddContact(now.Sub(last))
		}
		if r.copy != nil {
			r.copy.checkStale(now)
		}
		if r.current && now.Sub(last) < n.settings.LeaderTimeout { // After a pause the role may be out of date.
			n.currentAt.Store(&now)
		}
		r.feed.Sweep(now)
		last = now
	}
}

// leading returns the role while the node leads, and otherwise the error that has the call forwarded.
// A leader that has lost touch with its majority takes nothing on: a write that it put in its log
// could only end with an unknown outcome.
func (n *node) leading() (*role, error) {
	if r := n.role.Load(); r.term != nil && r.Leader != nil {
		return r, nil
	}
	return nil, errNotLeader
}

var errNotLeader = fault.NotLeader.Errorf("this node is not the leader")

// elsewhere returns the leader if it is known and another node.
func (n *node) elsewhere() *pb.LeaderHint {
	if hint := n.role.Load().Leader; hint != nil && hint.LeaderId != n.settings.NodeID {
		return hint
	}
	return nil
}

func (n *node) noQuorum() *fault.Error {
	if waiting := n.role.Load().Waiting; waiting != "" {
		return fault.NoQuorum.Errorf("no quorum: node %d has no leader: %s", n.settings.NodeID, waiting)
	}
	return fault.NoQuorum.Errorf("no quorum: node %d cannot reach a leader; check that a majority of the voters is running and connected", n.settings.NodeID)
}

// records keeps the quorum's roster in the replicated state.
type records struct {
	*replica.Replica
}

func (r records) SaveRoster(ctx context.Context, lead *raftnode.Leadership, roster []byte, event string) error {
	_, err := leader.Apply(ctx, lead, &storepb.Command{Actor: rpc.OriginOf(ctx).Actor,
		Op: &storepb.Command_Roster{Roster: &storepb.Roster{Roster: roster, Event: event}}}, true)
	return err
}
