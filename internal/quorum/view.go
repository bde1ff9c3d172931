package quorum

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/voters"
)

// maxSaid bounds the warnings that are remembered so as not to be repeated.
const maxSaid = 64

// A View is what a node knows of the quorum at one moment. It must not be modified.
type View struct {
	// ClusterID and HistoryID are empty until the node has founded or joined a cluster.
	ClusterID, HistoryID string
	// Observer means that the node is not a voter now.
	Observer bool
	// Leader is nil unless the node is in touch with one.
	Leader *pb.LeaderHint
	// Nodes holds the voters, then the observers that the leader can reach.
	Nodes []*pb.Node
	// Waiting says what the node waits for while it has no leader, if that is known.
	Waiting string

	voters  []voters.Peer
	changed chan struct{}
}

func (v *View) equal(w *View) bool {
	return v.ClusterID == w.ClusterID && v.HistoryID == w.HistoryID && v.Observer == w.Observer && v.Waiting == w.Waiting &&
		proto.Equal(v.Leader, w.Leader) && slices.Equal(v.voters, w.voters) &&
		slices.EqualFunc(v.Nodes, w.Nodes, func(a, b *pb.Node) bool { return proto.Equal(a, b) })
}

// known is what goes into a View beside the Raft server's status.
type known struct {
	waiting string
	// report is the leader's latest answer to a check-in.
	report *peerv1.CheckInResponse
	// heardAt is the time of that answer, or of the news of a later leader.
	heardAt time.Time
	leader  *pb.LeaderHint
}

func (k *known) noteLeader(leader *pb.LeaderHint) {
	if leader.GetTerm() > k.leader.GetTerm() {
		k.heardAt = time.Now()
	}
	if leader.GetTerm() >= k.leader.GetTerm() {
		k.leader = leader
	}
}

// publisher holds the current View.
type publisher struct {
	current atomic.Pointer[View]
	// stale asks for a new View.
	stale signal

	mu    sync.Mutex
	known known
	said  map[string]bool
	// term ends when a View names the leader of another term.
	term    context.Context
	endTerm context.CancelFunc
}

func newPublisher() *publisher {
	p := &publisher{stale: newSignal(), said: map[string]bool{}}
	p.term, p.endTerm = context.WithCancel(context.Background())
	p.current.Store(&View{Observer: true, changed: make(chan struct{})})
	return p
}

func (p *publisher) currentTerm() context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.term
}

// once logs a warning, unless its cause is empty or has been logged before.
func (p *publisher) once(log *slog.Logger, message, cause string) {
	p.mu.Lock()
	repeat := cause == "" || p.said[cause]
	if !repeat && len(p.said) >= maxSaid {
		clear(p.said)
	}
	p.said[cause] = true
	p.mu.Unlock()
	if !repeat {
		log.Warn(message, "cause", cause)
	}
}

// View returns the current view. It takes no lock.
func (m *Manager) View() *View { return m.views.current.Load() }

// Changed returns a channel that is closed at the next change of View. Take it before reading that.
func (m *Manager) Changed() <-chan struct{} { return m.View().changed }

func (m *Manager) setWaiting(reason string) {
	m.learn(func(k *known) { k.waiting = reason })
	m.views.once(m.log, "waiting for other nodes", reason)
}

func (m *Manager) publish() { m.learn(func(*known) {}) }

// learn changes what is known, and publishes the View that follows from it.
func (m *Manager) learn(change func(*known)) {
	p := m.views
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.known)
	old, view := p.current.Load(), m.compose(p.known)
	p.known.noteLeader(view.Leader) // A voter that is removed goes on with the leader it had.
	if view.equal(old) {
		return
	}
	view.changed = make(chan struct{})
	p.current.Store(view)
	close(old.changed)
	if view.Leader != nil && view.Leader.Term != old.Leader.GetTerm() {
		p.endTerm()
		p.term, p.endTerm = context.WithCancel(context.Background())
	}
}

func (m *Manager) compose(k known) *View {
	identity, status, configuration := m.cfg.Dir.Identity(), m.node.Status(), m.node.Configuration()
	view := &View{ClusterID: identity.ClusterID, HistoryID: identity.HistoryID, Observer: !status.IsVoter}

	// The leader's word counts on a node that Raft no longer informs, such as one removed while it was down.
	reported := convert(k.report.GetVoters(), decodePeer)
	if k.report.GetConfigurationIndex() > configuration.Index && !hasPeer(reported, m.self.ID) {
		view.Observer = true
	}
	switch {
	case !view.Observer:
		view.voters = m.book.peers(configuration.Voters)
		if status.HasLeader && status.InTouch {
			// The Raft server has the address that the leader itself gives, also just after a move.
			address := cmp.Or(m.node.Address(status.Leader), m.book.address(voters.ID(status.Leader)))
			view.Leader = &pb.LeaderHint{LeaderId: status.Leader.Node, Term: status.Term, Address: address}
		}
	case k.report == nil:
		view.voters = m.memory.get().Voters
	default:
		view.voters = reported
		if time.Since(k.heardAt) < inTouchFor {
			view.Leader = k.leader
		}
	}
	if view.Leader == nil {
		view.Waiting = cmp.Or(k.report.GetProblem(), k.waiting)
	}

	for i, p := range slices.Concat(view.voters, convert(k.report.GetObservers(), decodePeer)) {
		if votes := i < len(view.voters); p.Address != "" && (votes || !hasPeer(view.voters, p.ID)) {
			view.Nodes = append(view.Nodes, &pb.Node{Id: p.Node, Address: p.Address, Voter: votes})
		}
	}
	return view
}

// keepView follows the Raft server and the roster.
func (m *Manager) keepView(ctx context.Context) error {
	// A check-in expires with no event of its own.
	expiry := time.NewTicker(checkInEvery / 2)
	defer expiry.Stop()
	for {
		nodeChanged, rosterChanged := m.node.Changed(), m.cfg.Records.RosterChanged()
		current := m.node.Status().CaughtUp
		roster, err := decodeRoster(m.cfg.Records.Roster())
		if err != nil {
			return err
		}
		if current {
			m.book.follow(roster.Peers)
		}
		m.book.fill(roster.Peers)
		m.publish()
		select {
		case <-nodeChanged:
		case <-rosterChanged:
		case <-m.views.stale:
		case <-expiry.C:
		case <-ctx.Done():
			return nil
		}
	}
}
