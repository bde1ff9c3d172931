package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/requestmgr"
)

// maxApproachPause is the longest pause between attempts on a leader that cannot be reached directly.
const maxApproachPause = 30 * time.Second

// A finder keeps the route to the leader. It looks for one only while somebody waits for it.
type finder struct {
	*network
	current atomic.Pointer[route]
	// manager belongs to the round that is running.
	manager *requestmgr.Manager

	mu    sync.Mutex
	round *round
	// failed is the link of the last route that ended with no successor, and lastStale that of
	// the last stale read made without a route. Neither is held.
	failed, lastStale *link
	approach          approach
}

// A round is one bounded search for a route, which all waiters share.
type round struct {
	cancel context.CancelFunc
	done   chan struct{}
	// err is a final refusal, or nil.
	err error
}

// An approach is the latest attempt to reach a leader directly.
type approach struct {
	term    uint64
	done    chan struct{}
	pause   time.Duration
	retryAt time.Time
}

func newFinder(n *network) *finder { return &finder{network: n, manager: n.newManager()} }

// await blocks until there is a route, ctx ends, or the nodes' refusal is final.
func (f *finder) await(ctx context.Context) (*route, error) {
	for {
		if r := f.current.Load(); r != nil {
			return r, nil
		}
		round := f.seek()
		select {
		case <-round.done:
			if round.err != nil {
				return nil, round.err
			}
		case <-ctx.Done():
			return nil, f.gaveUp(ctx)
		}
	}
}

// seek returns the round that is running, and starts one if there is none.
func (f *finder) seek() *round {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.round != nil {
		return f.round
	}
	ctx, cancel := context.WithTimeout(f.tasks.ctx, 2*f.requestTimeout)
	r, failed := &round{cancel: cancel, done: make(chan struct{})}, f.failed
	if f.tasks.start(func() { f.run(ctx, r, failed) }) {
		f.round = r
	} else {
		cancel()
		r.err = ErrClosed
		close(r.done)
	}
	return r
}

func (f *finder) run(ctx context.Context, r *round, failed *link) {
	defer r.cancel()
	if f.current.Load() == nil {
		if found, err := f.search(ctx, f.manager, quest{avoid: failed}); err == nil {
			f.adopt(ctx, found, failed)
		} else if final(fault.From(err)) {
			r.err = err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.round = nil
	close(r.done)
}

// adopt makes a route of a sighting: to the leader if it answers soon, and else through the node
// that named it. A leader that has just failed is not waited for.
func (f *finder) adopt(ctx context.Context, found sighting, failed *link) {
	defer found.link.release()
	answer := found.answer
	if answer.NodeId != answer.LeaderId {
		approached := f.reach(hintOf(answer))
		if !failed.leadsTo(bootstrap.Node{ID: answer.LeaderId, Address: answer.Address}) {
			select {
			case <-approached:
			case <-time.After(hedgeDelay):
			case <-ctx.Done():
				return
			}
		}
	}
	f.install(found.link, answer)
}

// hinted takes a node's word on who leads. It does not block.
func (f *finder) hinted(hint *pb.LeaderHint) {
	if r := f.current.Load(); hint != nil && r != nil && r.yieldsTo(hint.Term, true) {
		f.reach(hint)
	}
}

// reach tries in the background to make a direct route, and returns a channel that is closed when
// the attempt is over. Attempts on one leader grow rarer.
func (f *finder) reach(leader *pb.LeaderHint) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := &f.approach
	if a.term != leader.Term || a.done == nil {
		*a = approach{term: leader.Term, pause: hedgeDelay}
	} else if time.Now().Before(a.retryAt) {
		return a.done
	}
	done := make(chan struct{})
	a.done, a.retryAt, a.pause = done, time.Now().Add(a.pause), min(2*a.pause, maxApproachPause)
	f.tasks.start(func() {
		defer close(done)
		l, err := f.connect(bootstrap.Node{ID: leader.LeaderId, Address: leader.Address})
		if err != nil {
			return
		}
		defer l.release()
		// The others may know of a leader a moment before it says so itself.
		if answer, err := l.ask(f.tasks.ctx, max(leader.Term, 1)-1, f.requestTimeout/2); err == nil && answer.NodeId == answer.LeaderId {
			f.install(l, answer)
		}
	})
	return done
}

// install makes the link the route, unless the present one is as good.
func (f *finder) install(l *link, answer *pb.GetLeaderResponse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, direct := f.current.Load(), answer.NodeId == answer.LeaderId
	if old != nil && !old.yieldsTo(answer.Term, direct) {
		return
	}
	f.logger.Info("found the leader", "node", answer.LeaderId, "term", answer.Term, "via", l.address)
	if f.trouble.Store(nil); direct {
		f.approach = approach{}
	}
	if old != nil && old.link == l {
		old.leader.Store(answer)
		return
	}
	r := newRoute(f, l, answer)
	f.current.Store(r)
	if !f.tasks.start(r.run) {
		f.current.Store(nil)
	}
	if old != nil {
		old.retire()
	}
	if f.round != nil {
		f.round.cancel()
	}
}

// withdraw leaves the Client without a route, if r is the present one.
func (f *finder) withdraw(r *route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current.CompareAndSwap(r, nil) {
		f.failed = r.link
	}
	r.retire()
}
