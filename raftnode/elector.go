package raftnode

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rollcall/rollcall/internal/sleep"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

const (
	minPollInterval = 5 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
	// stragglerWait is how long a poll that has its majority waits for the other voters.
	stragglerWait = 20 * time.Millisecond
	// voteGrace is how long a voter speaks for its candidate, who also answers polls itself.
	voteGrace = 50 * time.Millisecond
)

// standing is one server's answer to a poll.
type standing struct {
	id ID
	*peerv1.RaftStanding
}

func (s standing) compareLog(o standing) int {
	return cmp.Or(cmp.Compare(s.GetLastTerm(), o.GetLastTerm()), cmp.Compare(s.GetLastIndex(), o.GetLastIndex()))
}

// outranks orders would-be candidates: the better log, then the lower id.
func (s standing) outranks(o standing) bool {
	return s.GetEligible() && s.GetLeaderless() && (!o.GetEligible() || cmp.Or(s.compareLog(o), compareIDs(o.id, s.id)) > 0)
}

// shouldCampaign reports whether a majority has no leader and would vote for
// self, and nobody who answered objects or is a better choice.
func shouldCampaign(self standing, others []standing, voters int) bool {
	if !self.GetEligible() || !self.GetLeaderless() || self.GetObjects() {
		return false
	}
	support := 1
	for _, o := range others {
		if o.GetObjects() || o.outranks(self) {
			return false
		}
		if o.GetLeaderless() && self.compareLog(o) >= 0 {
			support++
		}
	}
	return support >= majority(voters)
}

// elector starts an election as soon as a majority has no leader, long before
// the library's timers would. It only chooses the moment: Raft decides who wins.
type elector struct {
	n         *Node
	bell      bell
	suspected atomic.Bool
	bid       atomic.Pointer[bid]
	votedAt   atomic.Pointer[time.Time]
}

// bid is this node's own campaign, which gets a leader timeout to finish.
type bid struct {
	term     uint64
	began    time.Time
	refusals atomic.Int32
}

// electing reports whether an election that this node knows of may still be won.
func (e *elector) electing() bool {
	b, votedAt := e.bid.Load(), e.votedAt.Load()
	return b != nil && e.n.raft.CurrentTerm() <= b.term && time.Since(b.began) < e.n.config.LeaderTimeout ||
		votedAt != nil && time.Since(*votedAt) < voteGrace
}

// settle notes that a leader has emerged.
func (e *elector) settle() {
	e.bid.Store(nil)
	e.votedAt.Store(nil)
}

// refused notes a vote that this node did not get. A bid that cannot be won is
// given up at once, so that a better candidate need not wait.
func (e *elector) refused(term uint64) {
	b, voters := e.bid.Load(), len(e.n.latest().Voters)
	if b != nil && b.term == term && voters-int(b.refusals.Add(1)) < majority(voters) {
		e.bid.CompareAndSwap(b, nil)
		e.bell.ring()
	}
}

// suspect notes that a stream on which id pinged has ended.
func (e *elector) suspect(id ID) {
	if e.n.tracker.current().leader == id {
		e.suspected.Store(true)
		e.bell.ring()
	}
}

func (e *elector) standing() standing {
	n := e.n
	// An election ends by publishing a leader and then settling, so this order sees one or the other.
	electing := e.electing()
	s, end := n.Status(), n.store.end()
	// A removed node may never get the entry that says so.
	removed := !s.InConfiguration && n.Configuration().Index > end.index
	return standing{n.id, &peerv1.RaftStanding{
		Term: s.Term, LastIndex: end.index, LastTerm: end.term,
		Leaderless: !s.HasLeader && !s.DiskStalled,
		Eligible:   slices.Contains(n.latest().Voters, n.id) && !removed && !s.DiskStalled && !n.closing.Load(),
		Objects:    s.IsLeader && s.InTouch || electing,
	}}
}

func (e *elector) answer(from ID, theirs *peerv1.RaftStanding) *response {
	self := e.standing()
	if self.outranks(standing{from, theirs}) {
		e.bell.ring() // The caller will stand back for this node.
	}
	answer := &response{Standing: self.RaftStanding}
	if c := e.n.fsm.configuration.Load(); c.Index > 0 && !c.Contains(from) {
		answer.RemovedBy = c.toWire()
	}
	return answer
}

func pollRequest(self standing) *request {
	return &request{Kind: &peerv1.RaftExchangeRequest_Poll{Poll: self.RaftStanding}}
}

func (e *elector) run() {
	n, interval := e.n, minPollInterval
	for n.ctx.Err() == nil {
		if e.suspected.Swap(false) {
			e.checkLeader()
		}
		if s := n.Status(); s.HasLeader || !s.HasState {
			interval = minPollInterval
			sleep.Unless(n.ctx, never, e.bell)
			continue
		}
		e.poll()
		sleep.Unless(n.ctx, interval, e.bell)
		interval = min(2*interval, maxPollInterval)
	}
}

// checkLeader gives the leader up if it cannot be dialled. The first call may
// fail on the old connection, and one to a dying process fails when its listener
// closes. Silence is left to the leader timeout.
func (e *elector) checkLeader() {
	n, heard := e.n, e.n.tracker.current()
	if heard.at.IsZero() {
		return
	}
	ctx, cancel := context.WithDeadline(n.ctx, heard.at.Add(n.config.LeaderTimeout))
	defer cancel()
	for range 2 {
		answer, err := n.peers.get(heard.leader).ask(ctx, pollRequest(e.standing()))
		if answer.GetStanding().GetLeaderless() {
			break // It has already restarted.
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, errMoved) {
			return
		}
	}
	n.tracker.lose(heard)
	n.monitor.refresh()
}

// poll asks the voters how they stand, and campaigns if that falls to this node.
// It is also how a removed server finds out.
func (e *elector) poll() {
	n, self, voters := e.n, e.standing(), e.n.latest().Voters
	if !self.GetEligible() && !n.Status().InConfiguration {
		return
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.config.LeaderTimeout)
	defer cancel()
	answers, awaited := make(chan standing, len(voters)), map[ID]bool{}
	for _, id := range voters {
		if id != n.id {
			awaited[id] = true
			n.spawn(func() { answers <- e.askStanding(ctx, id, self) })
		}
	}
	var others []standing
	var stragglers <-chan time.Time
	lost, term := n.tracker.current().leader, self.GetTerm()
	for len(awaited) > 0 {
		var news bell
		if !shouldCampaign(self, others, len(voters)) {
			if len(others) > 0 {
				news = e.bell // It makes the answers so far stale.
			}
		} else if len(awaited) == 1 && awaited[lost] {
			break
		} else if stragglers == nil {
			stragglers = time.After(stragglerWait)
		}
		select {
		case s := <-answers:
			delete(awaited, s.id)
			if s.RaftStanding != nil {
				others, term = append(others, s), max(term, s.GetTerm())
			}
		case <-stragglers:
			clear(awaited)
		case <-news:
			e.bell.ring()
			return
		case <-ctx.Done():
			return
		}
	}
	if shouldCampaign(self, others, len(voters)) {
		e.campaign(n.ctx, func(now standing) bool {
			return now.GetTerm() == self.GetTerm() && now.GetLeaderless() && !now.GetObjects()
		}, term)
	}
}

// askStanding returns an empty standing if id does not answer.
func (e *elector) askStanding(ctx context.Context, id ID, self standing) standing {
	answer, _ := e.n.peers.get(id).ask(ctx, pollRequest(self))
	// A peer that is behind may not know yet that this node was added.
	if c := answer.GetRemovedBy(); c.GetIndex() > e.n.Configuration().Index {
		e.n.fsm.learn(configurationFromWire(c))
	}
	return standing{id, answer.GetStanding()}
}

// succeed obeys the leader of term, which is handing over. A node that lost the election for that
// term is still a candidate to the library, until its timer runs out.
func (e *elector) succeed(ctx context.Context, term uint64) bool {
	return e.campaign(ctx, func(now standing) bool {
		return now.GetTerm() == term && e.n.raft.State() != raft.Leader
	}, term)
}

// campaign starts an election for a term after the given one, if wanted still
// holds once nothing else can reach the library. The library obeys TimeoutNow
// whatever its state, so every check is made here.
func (e *elector) campaign(ctx context.Context, wanted func(now standing) bool, after uint64) bool {
	n := e.n
	if n.inbox.turn.take(ctx) != nil {
		return false
	}
	defer n.inbox.turn.release()
	n.monitor.refresh()
	if now := e.standing(); !now.GetEligible() || !wanted(now) {
		return false
	}
	if n.raft.State() != raft.Follower {
		after = max(after, n.raft.CurrentTerm()+1) // A candidate ignores TimeoutNow.
	}
	e.bid.Store(&bid{term: max(after, n.raft.CurrentTerm()) + 1, began: time.Now()})
	if after > n.raft.CurrentTerm() && !n.inbox.follow(ID{}, after) {
		return false
	}
	_, err := process[raft.TimeoutNowResponse](n.inbox, &raft.TimeoutNowRequest{RPCHeader: n.id.header()})
	return err == nil
}
