package raftnode

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rollcall/rollcall/internal/sleep"
)

// Status takes no lock and does not allocate.
func (n *Node) Status() Status {
	s := n.monitor.view.Load().Status
	s.AppliedIndex = n.fsm.applied.Load()
	s.CommitIndex = max(n.raft.CommitIndex(), s.AppliedIndex)
	s.SnapshotIndex = n.store.snapshots.newest().index
	s.LastIndex = max(n.store.last.Load(), s.SnapshotIndex)
	return s
}

// Changed returns a channel that is closed at the next change of Configuration,
// Leadership or anything in Status but its indexes. Take it before reading those.
func (n *Node) Changed() <-chan struct{} { return n.monitor.changed.next() }

// Configuration returns the committed configuration. After a restart it is the
// latest in the log until the node has caught up.
func (n *Node) Configuration() Configuration { return n.monitor.view.Load().configuration }

// Leadership returns nil unless the node leads and has applied an entry of its term.
func (n *Node) Leadership() *Leadership {
	if l := n.monitor.view.Load().leadership; l != nil && l.ctx.Err() == nil {
		return l
	}
	return nil
}

// view is an immutable account of the node, without its indexes.
type view struct {
	Status
	configuration Configuration
	leadership    *Leadership

	ctx    context.Context // Ends when the view is replaced.
	retire context.CancelFunc
}

// monitor derives the view from the other parts, and starts and ends spells as leader.
type monitor struct {
	n       *Node
	bell    bell
	view    atomic.Pointer[view]
	changed signal

	mu sync.Mutex
	// presumed is the configuration to report until the committed one is known.
	presumed Configuration
	// due is when the next refresh should come. If it comes much later, the
	// process was stalled, and that is held against neither leader nor disk.
	due, resumed time.Time
}

func newMonitor(n *Node) *monitor {
	m := &monitor{n: n, bell: newBell(), presumed: n.store.logged, due: time.Now()}
	m.publish(view{})
	return m
}

func (m *monitor) publish(v view) *view {
	v.ctx, v.retire = context.WithCancel(m.n.ctx)
	if old := m.view.Swap(&v); old != nil {
		old.retire()
	}
	m.changed.fire()
	return &v
}

func (m *monitor) run() {
	for m.n.ctx.Err() == nil {
		sleep.Unless(m.n.ctx, m.refresh(), m.bell)
	}
}

func (m *monitor) presume(c Configuration) {
	m.mu.Lock()
	m.presumed = c
	m.mu.Unlock()
	m.refresh()
}

// refresh brings the view up to date, and returns how soon to do so again.
func (m *monitor) refresh() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, now, old := m.n, time.Now(), m.view.Load()
	if now.Sub(m.due) > n.config.LeaderTimeout/4 {
		m.resumed = now
	}
	wait := n.config.LeaderTimeout / 4

	var v view
	v.HasState = n.store.end().index > 0
	if since := n.store.writingSince.Load(); since != nil {
		v.DiskStalled = now.Sub(*since) >= n.config.DiskTimeout && (old.DiskStalled || now.Sub(m.resumed) >= n.config.LeaderTimeout)
	}
	heard := n.tracker.current()
	term, leading := m.libraryState()
	v.Term = max(term, heard.term)

	if l := m.tendSpell(term, leading, v.Status); l != nil {
		v.Leader, v.HasLeader, v.IsLeader, v.InTouch = n.id, true, true, l.inTouch(now)
		if l.ready.Load() {
			v.leadership = l
		}
	} else if heard.term == v.Term && !heard.at.IsZero() && n.ctx.Err() == nil {
		left := n.config.LeaderTimeout - now.Sub(heard.at)
		if old.HasLeader {
			left = max(left, n.config.LeaderTimeout/2-now.Sub(m.resumed))
		}
		if left > 0 {
			v.Leader, v.HasLeader, v.InTouch = heard.leader, true, true
			wait = min(wait, left)
		}
	}

	v.CaughtUp = old.CaughtUp || v.leadership != nil || heard.firstCommit > 0 && n.fsm.applied.Load() >= heard.firstCommit
	v.configuration = *n.fsm.configuration.Load()
	if v.leadership != nil && v.configuration.Index != old.configuration.Index {
		// Rounds must count by this configuration before the next can be planned on it.
		v.leadership.syncRoster()
	}
	if !v.CaughtUp && m.presumed.Index > v.configuration.Index {
		v.configuration = m.presumed
	}
	v.IsVoter, v.InConfiguration = slices.Contains(v.configuration.Voters, n.id), v.configuration.Contains(n.id)

	if v.Status != old.Status || v.leadership != old.leadership || v.configuration.Index != old.configuration.Index {
		m.react(old, m.publish(v))
	}
	m.due = now.Add(wait)
	return wait
}

// libraryState returns a term and whether the library leads that very term.
func (m *monitor) libraryState() (term uint64, leading bool) {
	for {
		term, leading = m.n.raft.CurrentTerm(), m.n.raft.State() == raft.Leader
		if term == m.n.raft.CurrentTerm() {
			return term, leading
		}
	}
}

// tendSpell makes the spell agree with the library, and returns it if it is live.
func (m *monitor) tendSpell(term uint64, leading bool, s Status) *Leadership {
	n, l := m.n, m.n.spell.Load()
	if l != nil && (!leading || l.term != s.Term) {
		l.end()
	}
	if !leading || term != s.Term {
		return nil
	}
	if l == nil || l.term != term {
		l = newLeadership(n, term)
		n.spell.Store(l)
		l.start()
	}
	l.syncRoster()
	// With fewer than three voters, nobody could be elected without this disk.
	if s.DiskStalled && l.roster.Load().voters >= 3 {
		l.abdicate()
	}
	if l.ctx.Err() != nil {
		return nil
	}
	return l
}

func (m *monitor) react(old, v *view) {
	n := m.n
	if !v.HasLeader {
		n.elector.bell.ring()
	} else if !old.HasLeader || v.Term != old.Term {
		n.elector.settle()
	}
	switch {
	case n.ctx.Err() != nil:
	case v.HasLeader && (!old.HasLeader || v.Term != old.Term):
		n.log.Info("leader known", "leader", v.Leader.Node, "term", v.Term)
	case old.HasLeader && !v.HasLeader:
		n.log.Info("leader lost", "leader", old.Leader.Node, "term", old.Term)
	}
	if v.DiskStalled && !old.DiskStalled {
		n.log.Warn("a write to the data directory has stalled", "path", n.config.Dir.path, "timeout", n.config.DiskTimeout)
	} else if old.DiskStalled && !v.DiskStalled {
		n.log.Info("the stalled write has finished", "path", n.config.Dir.path)
	}
	for _, id := range slices.Concat(old.configuration.Voters, old.configuration.Learners) {
		if !v.configuration.Contains(id) && v.CaughtUp {
			n.peers.get(id).retire()
		}
	}
}
