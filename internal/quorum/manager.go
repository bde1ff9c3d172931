// Package quorum founds or joins a cluster, keeps track of where its nodes are, and carries out
// changes of the voter set. The decisions are those of the packages bootstrap and voters; this
// package gathers what they need and does what they say.
//
// Every node greets its peers while it has no leader, and checks in with the leader while it has
// one. On the leader, a steward takes the check-ins and works through one change at a time.
package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/client"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

// Records is the quorum's part of the replicated state: bytes that only this package reads.
type Records interface {
	// Roster is empty at founding and after a restore.
	Roster() []byte
	// RosterChanged returns a channel that is closed at the next change of Roster.
	RosterChanged() <-chan struct{}
	// SaveRoster commits a roster, and a line for the recent events unless event is empty.
	SaveRoster(ctx context.Context, lead *raftnode.Leadership, roster []byte, event string) error
}

// Config is what New needs. Dir, Advertise, Records and Revision are required.
type Config struct {
	Dir                      *raftnode.Dir
	Advertise                string
	Voters, BootstrapServers []bootstrap.Node
	WantVoter                bool
	ClusterID                string
	// FoundAtOnce skips the moment in which a founder listens for an old cluster. It is safe only
	// on a port that no node has used before.
	FoundAtOnce bool

	Records Records
	// Revision returns the revision that this node serves.
	Revision    func() uint64
	DialOptions []grpc.DialOption
	// Behind reports, quickly, whether the node keeps new connections waiting.
	Behind func() bool
	// LookupHost lists the addresses of a bootstrap name. The default is the system's resolver.
	LookupHost                   func(ctx context.Context, host string) ([]string, error)
	RequestTimeout, RetryBackoff time.Duration
	Logger                       *slog.Logger
}

// A Manager is one node's part in the quorum. It is safe for concurrent use once attached.
type Manager struct {
	cfg  Config
	self voters.Peer
	log  *slog.Logger
	node *raftnode.Node

	memory   *memory
	book     *book
	views    *publisher
	upstream atomic.Pointer[client.Client]

	// listened is set after the moment in which an empty node founds nothing.
	listened atomic.Bool
	// calledFrom is where an old cluster has called from while the directory was empty.
	calledFrom atomic.Pointer[string]
	// behindAt is when a node last checked in as behind.
	behindAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	steward *steward
}

// New reads what the directory remembers of its peers, and refuses one of another cluster.
func New(cfg Config) (*Manager, error) {
	identity := cfg.Dir.Identity()
	if cfg.ClusterID != "" && identity.ClusterID != "" && identity.ClusterID != cfg.ClusterID {
		return nil, fmt.Errorf("data directory %s belongs to cluster %s, but --cluster-id is %s: correct the id, or use another --data-dir",
			cfg.Dir.Path(), identity.ClusterID, cfg.ClusterID)
	}
	advertise, err := bootstrap.ParseAdvertised(cfg.Advertise)
	if err != nil {
		return nil, fmt.Errorf("--advertise: %w", err)
	}
	memory, err := openMemory(cfg.Dir)
	if err != nil {
		return nil, err
	}
	cfg.RequestTimeout = cmp.Or(cfg.RequestTimeout, 2*time.Second)
	cfg.RetryBackoff = cmp.Or(cfg.RetryBackoff, 20*time.Millisecond)
	if cfg.LookupHost == nil {
		cfg.LookupHost = net.DefaultResolver.LookupHost
	}
	m := &Manager{
		cfg:    cfg,
		self:   voters.Peer{ID: voters.ID(identity.ID), Address: advertise},
		log:    cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)).With("component", "quorum"),
		memory: memory,
		book:   newBook(),
		views:  newPublisher(),
	}
	m.listened.Store(cfg.FoundAtOnce)
	return m, nil
}

// Attach gives the Manager its Raft server. Call it once, before Run and before serving peers.
func (m *Manager) Attach(node *raftnode.Node) {
	m.node = node
	m.book.attach(node, m.self, m.memory.get().Voters)
	m.publish()
}

// Register adds the peer service, rollcall.peer.v1.Quorum, to a server.
func (m *Manager) Register(registrar grpc.ServiceRegistrar) {
	peerv1.RegisterQuorumServer(registrar, service{m: m})
}

// OnAddress is for raftnode.Config. The address is stored only once it has been probed.
func (m *Manager) OnAddress(_ raftnode.ID, address string) {
	m.book.hint(address)
	m.views.stale.set()
}

// OnRefused is for raftnode.Config. A call for another directory keeps an empty node from founding.
func (m *Manager) OnRefused(refusal raftnode.Refusal) {
	m.noteCall(voters.ID(refusal.Target), refusal.Address)
	m.book.hint(refusal.Address)
}

// Upstream returns the client through which the node reaches the voters, or nil while it has no
// cluster. It is closed when Run returns.
func (m *Manager) Upstream() *client.Client { return m.upstream.Load() }

// Run founds or joins a cluster if the directory is empty, and then does the node's part until
// ctx ends, when it returns nil. An error says why the node must stop, and what to do.
func (m *Manager) Run(ctx context.Context) error {
	if err := m.run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (m *Manager) run(ctx context.Context) error {
	if err := m.enter(ctx); err != nil {
		return err
	}
	upstream, err := m.newUpstream()
	if err != nil {
		return err
	}
	defer upstream.Close()
	m.upstream.Store(upstream)

	group, ctx := errgroup.WithContext(ctx)
	for _, loop := range []func(context.Context) error{m.keepView, m.seek, m.checkIn, m.watchLeader, m.lead} {
		group.Go(func() error { return loop(ctx) })
	}
	return group.Wait()
}

// wantsVote reports whether the node asks for a vote when it has none.
func (m *Manager) wantsVote() bool {
	return m.cfg.WantVoter || slices.ContainsFunc(m.cfg.Voters, func(v bootstrap.Node) bool { return v.ID == m.self.Node })
}

// lead runs a steward for each spell as leader.
func (m *Manager) lead(ctx context.Context) error {
	for ctx.Err() == nil {
		changed := m.node.Changed()
		if lead := m.node.Leadership(); lead != nil {
			s, err := m.stewardOf(lead)
			if err == nil {
				s.run(ctx)
			} else if !errors.Is(err, raftnode.ErrNotLeader) {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// stewardOf returns the one steward of a spell as leader.
func (m *Manager) stewardOf(lead *raftnode.Leadership) (*steward, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if lead == nil || lead.Context().Err() != nil {
		return nil, raftnode.ErrNotLeader
	}
	if m.steward == nil || m.steward.lead != lead {
		roster, err := decodeRoster(m.cfg.Records.Roster())
		if err != nil {
			return nil, err
		}
		m.steward = newSteward(m, lead, roster)
	}
	return m.steward, nil
}

// A signal wakes one loop. Setting it never blocks.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) set() {
	select {
	case s <- struct{}{}:
	default:
	}
}
