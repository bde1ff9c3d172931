package raftnode

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rollcall/rollcall/internal/rounds"
)

// noticeDelay is how long news of a commit may wait for an append to carry it, and a round for
// the followers that were asked first.
const noticeDelay = time.Millisecond

// Leadership is one spell as leader. It is safe for concurrent use.
type Leadership struct {
	n       *Node
	term    uint64
	started time.Time
	ctx     context.Context
	end     context.CancelFunc

	ready     atomic.Bool // An entry of this term has been applied.
	abdicated atomic.Bool
	roster    atomic.Pointer[roster]
	matched   signal // A follower's log has grown.

	queue queue
	// turn is held while an entry, a change of configuration or a handover is in flight.
	turn    turn
	results chan []any
	// backToBack means that the entry in flight came right after the one before it.
	backToBack atomic.Bool
	committing atomic.Pointer[time.Time]
	noticeDue  atomic.Bool

	rounds        *rounds.Rounds
	round         atomic.Uint64
	confirmations bell
	// quickest belongs to the goroutine that runs the rounds.
	quickest []*replica
}

// roster is an immutable list of the followers in the latest configuration.
type roster struct {
	of        raft.Configuration
	replicas  map[ID]*replica
	voting    []*replica
	voters    int // The leader included, unless it is removing itself.
	selfVotes bool
}

// agrees reports whether the leader and the voters for which yes holds are a majority.
func (r *roster) agrees(yes func(*replica) bool) bool {
	count := 0
	if r.selfVotes {
		count++
	}
	for _, follower := range r.voting {
		if yes(follower) {
			count++
		}
	}
	return count >= majority(r.voters)
}

func newLeadership(n *Node, term uint64) *Leadership {
	l := &Leadership{
		n: n, term: term, started: time.Now(),
		queue: queue{bell: newBell()}, turn: newTurn(), results: make(chan []any, 1),
		rounds: rounds.New(), confirmations: newBell(),
	}
	l.ctx, l.end = context.WithCancel(n.ctx)
	l.roster.Store(&roster{})
	l.syncRoster()
	return l
}

func (l *Leadership) start() {
	l.n.spawn(l.commitProposals)
	l.n.spawn(func() { l.rounds.Serve(l.ctx, l.confirmRound) })
}

// syncRoster is called under the monitor's lock.
func (l *Leadership) syncRoster() {
	n, old := l.n, l.roster.Load()
	latest := n.raft.GetConfiguration().Configuration()
	if l.ctx.Err() != nil || slices.Equal(latest.Servers, old.of.Servers) {
		return
	}
	c := fromRaft(0, latest)
	next := &roster{of: latest, replicas: map[ID]*replica{}, voters: len(c.Voters), selfVotes: slices.Contains(c.Voters, n.id)}
	for i, id := range slices.Concat(c.Voters, c.Learners) {
		if id == n.id {
			continue
		}
		r := old.replicas[id]
		if r == nil {
			r = &replica{l: l, peer: n.peers.get(id), bell: newBell(), sending: newTurn()}
			r.ctx, r.stop = context.WithCancel(l.ctx)
			n.spawn(r.run)
		}
		next.replicas[id] = r
		if i < len(c.Voters) {
			next.voting = append(next.voting, r)
		}
	}
	l.roster.Store(next)
	l.confirmations.ring()
	for id, r := range old.replicas {
		if next.replicas[id] == nil {
			r.stop()
		}
	}
}

// abdicate ends the spell at once, and the library's term when it can be told.
func (l *Leadership) abdicate() {
	if !l.abdicated.Swap(true) {
		l.end()
		l.n.monitor.bell.ring()
		l.n.spawn(func() { l.n.inbox.stepDown(l.term) })
	}
}

// current reports whether the spell lasts, asking the library and not the monitor.
func (l *Leadership) current() bool {
	return l.ctx.Err() == nil && l.n.raft.State() == raft.Leader && l.n.raft.CurrentTerm() == l.term
}

func (l *Leadership) inTouch(now time.Time) bool {
	timeout := l.n.config.LeaderTimeout
	return now.Sub(l.started) < timeout ||
		l.roster.Load().agrees(func(r *replica) bool { return now.Sub(r.progress().LastContact) < timeout })
}

// pingAll has each follower told of the latest commit and round, if it has not been.
func (l *Leadership) pingAll() {
	for _, r := range l.roster.Load().replicas {
		r.bell.ring()
	}
}

// pingAllSoon is pingAll within noticeDelay.
func (l *Leadership) pingAllSoon() {
	if !l.noticeDue.Swap(true) {
		time.AfterFunc(noticeDelay, func() {
			l.noticeDue.Store(false)
			l.pingAll()
		})
	}
}

// announceEntry tells followers that the entry in flight is committed, unless the
// next append is likely to. Then it does so after noticeDelay, if none has.
func (l *Leadership) announceEntry() {
	switch {
	case !l.queue.empty():
	case !l.backToBack.Load():
		l.pingAll()
	default:
		l.pingAllSoon()
	}
}

// Term returns the term that is led.
func (l *Leadership) Term() uint64 { return l.term }

// Context ends with the spell.
func (l *Leadership) Context() context.Context { return l.ctx }

// CommittingSince returns when the entry in flight was begun, or the zero time if there is none.
func (l *Leadership) CommittingSince() time.Time {
	if since := l.committing.Load(); since != nil {
		return *since
	}
	return time.Time{}
}

// Progress reports on every server in the configuration, the leader included.
func (l *Leadership) Progress() map[ID]Progress {
	now := time.Now()
	all := map[ID]Progress{l.n.id: {MatchIndex: l.n.store.end().index, LastContact: now, LastCaughtUp: now}}
	for id, r := range l.roster.Load().replicas {
		all[id] = r.progress()
	}
	return all
}

// Propose queues a command without blocking, and keeps the slice. There are three
// classes, each with its own bound and kept in order: urgent commands, which go
// first; ordinary ones; and those above 256 KiB, which ordinary ones may overtake.
//
// done runs exactly once and must be quick. A command that is refused at once
// (ErrBusy, ErrTooLarge, ErrNotLeader) has done called before Propose returns, so
// hold no lock that done takes.
func (l *Leadership) Propose(command []byte, urgent bool, done func(result any, err error)) {
	if err := l.queue.push(proposal{command, done}, urgent); err != nil {
		done(nil, err)
	}
}

// Apply proposes a command and waits for its result. If ctx ends first, the
// error wraps ctx's and ErrUnknownOutcome.
func (l *Leadership) Apply(ctx context.Context, command []byte) (any, error) {
	var result any
	outcome := make(chan error, 1)
	l.Propose(command, false, func(r any, err error) {
		result = r
		outcome <- err
	})
	select {
	case err := <-outcome:
		return result, err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, ctx.Err())
	}
}

// commitProposals keeps one entry in flight. A batch is whatever arrived while
// the last one was committing.
func (l *Leadership) commitProposals() {
	defer func() { finish(l.queue.close(), nil, ErrNotLeader) }()
	// The library hides its own first entry from the state machine. After this
	// empty one, the commit index always names an entry that the machine sees.
	if _, err := l.commit(nil); err != nil {
		return
	}
	l.ready.Store(true)
	l.pingAll()
	l.n.monitor.refresh()
	for {
		idle := time.Now()
		select {
		case <-l.queue.bell:
		case <-l.ctx.Done():
			return
		}
		l.backToBack.Store(time.Since(idle) < noticeDelay/2)
		if l.turn.take(l.ctx) != nil {
			return
		}
		if batch := l.queue.pop(); len(batch) > 0 {
			results, err := l.commit(batch)
			finish(batch, results, err)
		}
		l.turn.release()
	}
}

// commit does not wait on the library's future, which can hang at shutdown. The
// library fails an entry only when the term is lost, and that ends the spell.
func (l *Leadership) commit(batch []proposal) ([]any, error) {
	data := encodeEntry(l.term, batch)
	if !l.current() {
		return nil, ErrNotLeader
	}
	l.committing.Store(new(time.Now()))
	defer l.committing.Store(nil)
	l.n.raft.Apply(data, 0)
	select {
	case results := <-l.results:
		return results, nil
	case <-l.ctx.Done():
		return nil, ErrUnknownOutcome
	}
}

// deliver takes the results of the entry in flight from the state machine.
func (l *Leadership) deliver(results []any) {
	select {
	case l.results <- results:
	case <-l.ctx.Done():
	}
}

func finish(batch []proposal, results []any, err error) {
	for i, p := range batch {
		if err != nil {
			p.done(nil, err)
		} else {
			p.done(results[i], nil)
		}
	}
}
