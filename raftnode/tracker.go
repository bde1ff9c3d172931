package raftnode

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// hearing is what a follower knows of the leader of the latest term.
type hearing struct {
	term    uint64
	leader  ID
	at      time.Time // Of the last ping. Zero if there was none, or the leader is gone.
	commit  uint64    // The leader's commit index.
	matched uint64    // The log is known to equal the leader's up to here.

	firstCommit uint64 // The first commit index heard since the start, in any term.
}

// committed is how much of the local log is known to be committed.
func (h hearing) committed() uint64 { return min(h.commit, h.matched) }

// tracker follows the leader. It answers pings without waiting for the library,
// and passes their news to its main loop afterwards. The library's own fast path
// for heartbeats is not used: it changes terms behind the main loop's back.
type tracker struct {
	n    *Node
	bell bell

	mu sync.Mutex
	hearing
	relayedAt time.Time
}

func (t *tracker) current() hearing {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.hearing
}

// update applies news from the leader of term, unless that term is past. It
// returns the latest term known.
func (t *tracker) update(leader ID, term uint64, change func()) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if latest := max(t.term, t.n.raft.CurrentTerm()); term < latest {
		return latest
	}
	if term > t.term {
		t.hearing = hearing{term: term, leader: leader, firstCommit: t.firstCommit}
		t.relayedAt = time.Time{}
	}
	change()
	if end := t.n.store.end(); end.term == term {
		t.matched = end.index // Only this leader wrote that entry, so all before it match too.
	}
	if t.committed() > t.n.raft.CommitIndex() {
		t.bell.ring()
	}
	return term
}

// ping returns the sender's term only if this node has voted in no later one.
func (t *tracker) ping(from ID, p *peerv1.RaftPing) uint64 {
	term := t.update(from, p.GetTerm(), func() {
		if p.GetResigned() {
			t.at = time.Time{}
			return
		}
		now := time.Now()
		t.at, t.commit = now, max(t.commit, p.GetCommitIndex())
		if t.firstCommit == 0 {
			t.firstCommit = t.commit
		}
		if now.Sub(t.relayedAt) > t.n.config.fallbackTimeout()/8 {
			t.relayedAt = now
			t.bell.ring()
		}
	})
	if v := t.n.monitor.view.Load(); !v.HasLeader || !v.CaughtUp || v.Term != term || p.GetResigned() {
		t.n.monitor.bell.ring()
	}
	return term
}

func (t *tracker) match(leader ID, term, index uint64) {
	t.update(leader, term, func() { t.matched = max(t.matched, index) })
}

func (t *tracker) noteCommit(leader ID, term, index uint64) {
	t.update(leader, term, func() { t.commit = max(t.commit, index) })
}

// lose notes that the leader is gone, unless it has pinged since that hearing.
func (t *tracker) lose(was hearing) {
	t.update(was.leader, was.term, func() {
		if t.at.Equal(was.at) {
			t.at = time.Time{}
		}
	})
}

// run relays heartbeats and commit notices, as empty appends.
func (t *tracker) run() {
	for {
		select {
		case <-t.bell:
		case <-t.n.Done():
			return
		}
		h := t.current()
		// The library ignores this if the term has passed, and an error means that the node has stopped.
		_, _ = t.n.inbox.append(t.n.ctx, &raft.AppendEntriesRequest{RPCHeader: h.leader.header(), Term: h.term, LeaderCommitIndex: h.committed()})
	}
}
