package quorum

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const (
	// maxAttendees bounds the nodes that a leader keeps track of, and forgetAfter for how long.
	maxAttendees = 1024
	forgetAfter  = time.Minute
	// maxNameBytes bounds a directory id and a version.
	maxNameBytes = 255
	// reprobeEvery is the pause before an address that did not answer is tried again.
	reprobeEvery = time.Second
	// rivalWait is how long the holder of a node id has to answer when another node claims it.
	rivalWait = time.Second
)

// An attendee is a node that has checked in with this leader.
type attendee struct {
	voters.Peer
	version            string
	revision, lag      uint64
	wantsVote          bool
	seenAt, caughtUpAt time.Time

	// reached means that the address has answered a probe; unreachable says why it has not.
	reached     bool
	probing     bool
	probedAt    time.Time
	unreachable string
	// denied says why it has no vote though it wants one; it is not considered again before retryAt.
	denied  string
	retryAt time.Time
}

func (a attendee) present() bool { return time.Since(a.seenAt) < inTouchFor }

// attendance is the leader's table of the nodes that check in. It lasts for one term.
type attendance struct {
	mu    sync.Mutex
	nodes map[voters.ID]*attendee
}

// list returns copies, in order of id, and forgets the nodes that have long been silent.
func (t *attendance) list() []attendee {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.nodes, func(_ voters.ID, a *attendee) bool { return time.Since(a.seenAt) > forgetAfter })
	list := make([]attendee, 0, len(t.nodes))
	for _, a := range t.nodes {
		list = append(list, *a)
	}
	slices.SortFunc(list, func(a, b attendee) int { return a.Compare(b.ID) })
	return list
}

// update changes an attendee, if it is still known at that address.
func (t *attendance) update(peer voters.Peer, change func(*attendee)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.nodes[peer.ID]; a != nil && a.Peer == peer {
		change(a)
	}
}

// admit notes a check-in, in the place of any earlier node with the same node id. news means that
// the steward may have something to do.
func (t *attendance) admit(peer voters.Peer, request *peerv1.CheckInRequest, revision uint64) (a attendee, news bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.nodes[peer.ID]
	if news = entry == nil || entry.Peer != peer; news {
		maps.DeleteFunc(t.nodes, func(id voters.ID, _ *attendee) bool { return id.Node == peer.Node })
		if len(t.nodes) >= maxAttendees {
			return a, false, fault.Full.Errorf("the cluster has %d nodes, which is the limit; stop an observer", maxAttendees)
		}
		entry = &attendee{Peer: peer}
		t.nodes[peer.ID] = entry
	}
	// Under load an observer is always a little behind, but holds what there was at its last check-in.
	if request.Revision >= entry.revision+entry.lag {
		entry.caughtUpAt = entry.seenAt
	}
	entry.version, entry.revision, entry.wantsVote, entry.seenAt = request.Version, request.Revision, request.WantsVote, time.Now()
	if entry.lag = behind(request.Revision, revision); entry.lag == 0 {
		entry.caughtUpAt = entry.seenAt
	}
	return *entry, news, nil
}

// checkIn answers a node's check-in.
func (s *steward) checkIn(ctx context.Context, request *peerv1.CheckInRequest) (*peerv1.CheckInResponse, error) {
	from, self := decodeIdentity(request.From), decodeIdentity(s.m.identity())
	if _, err := bootstrap.ParseAdvertised(from.Address); err != nil {
		return nil, fault.Invalid.Errorf("node %d: %v", from.Node, err)
	}
	switch {
	case from.Node < 0 || from.Directory == "" || max(len(from.Directory), len(request.Version)) > maxNameBytes:
		return nil, fault.Invalid.Errorf("a check-in needs a node id of 0 or more, and a directory id and a version of at most %d bytes", maxNameBytes)
	case from.ClusterID == self.ClusterID && from.HistoryID != self.HistoryID && from.HistoryRank < self.HistoryRank:
		return &peerv1.CheckInResponse{Refusal: earlierHistory(from.Node, self.Address)}, nil
	case from.ClusterID != self.ClusterID || from.HistoryID != self.HistoryID:
		return nil, fault.WrongCluster.Errorf("node %d belongs to cluster %q, history %q, and this leader to cluster %s, history %s",
			from.Node, from.ClusterID, from.HistoryID, self.ClusterID, self.HistoryID)
	}
	configuration := s.m.node.Configuration()
	votes := slices.Contains(configuration.Voters, raftnode.ID(from.ID))
	if !votes {
		if rival, found := s.livingRival(ctx, from.ID, configuration); found {
			return &peerv1.CheckInResponse{Refusal: fmt.Sprintf("node id %d is in use by the node at %s: give this one another --node-id and an empty --data-dir, or stop the other",
				rival.Node, rival.Address)}, nil
		}
	}
	a, news, err := s.attendance.admit(from.Peer, request, s.m.cfg.Revision())
	if err != nil {
		return nil, err
	}
	if news {
		s.wake.set()
	}
	if request.Behind {
		s.m.behindAt.Store(new(time.Now()))
	}
	response := &peerv1.CheckInResponse{
		Leader:             &pb.LeaderHint{LeaderId: self.Node, Term: s.lead.Term(), Address: self.Address},
		Voters:             convert(s.m.book.peers(configuration.Voters), encodePeer),
		ConfigurationIndex: configuration.Index,
		Problem:            a.unreachable,
	}
	if response.Problem == "" && !votes {
		response.Problem = a.denied
	}
	for _, other := range s.attendance.list() {
		if other.reached && other.present() && !slices.Contains(configuration.Voters, raftnode.ID(other.ID)) {
			response.Observers = append(response.Observers, encodePeer(other.Peer))
		}
	}
	return response, nil
}

// livingRival looks for a running node that has the same node id in another directory.
func (s *steward) livingRival(ctx context.Context, id voters.ID, configuration raftnode.Configuration) (voters.Peer, bool) {
	var rivals []voters.Peer
	for _, a := range s.attendance.list() {
		if a.Node == id.Node && a.ID != id && a.present() {
			rivals = append(rivals, a.Peer)
		}
	}
	health := s.state().Health
	for _, p := range s.m.book.peers(configuration.Voters) {
		if p.Node == id.Node && health[p.ID].Silent < reachableWithin {
			rivals = append(rivals, p)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, rivalWait)
	defer cancel()
	for _, rival := range rivals {
		if s.m.probe(ctx, rival) == nil {
			return rival, true
		}
	}
	return voters.Peer{}, false
}

// probeAttendees starts a probe of each address that has not answered one yet.
func (s *steward) probeAttendees(ctx context.Context, probes *sync.WaitGroup) {
	for _, a := range s.attendance.list() {
		if a.reached || a.probing || !a.present() || time.Since(a.probedAt) < reprobeEvery {
			continue
		}
		s.attendance.update(a.Peer, func(a *attendee) { a.probing = true })
		probes.Go(func() {
			_ = s.probe(ctx, a.Peer) // The outcome is kept in the table.
			s.attendance.update(a.Peer, func(a *attendee) { a.probing = false })
			s.wake.set()
		})
	}
}

// probe tries an attendee's address, and keeps the outcome.
func (s *steward) probe(ctx context.Context, peer voters.Peer) error {
	var refusal error
	var problem string
	if err := s.m.probe(ctx, peer); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		refusal = fault.Conflict.Errorf("%v: restart it with an --advertise that the leader, node %d, can dial", err, s.m.self.Node)
		problem = refusal.Error()
	}
	s.attendance.update(peer, func(a *attendee) { a.reached, a.unreachable, a.probedAt = refusal == nil, problem, time.Now() })
	return refusal
}
