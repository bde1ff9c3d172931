package client

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// minPatience is how long calls may all go unanswered before the route is examined. It is longer
// on a route that has proved slow.
const minPatience = 30 * time.Millisecond

// A route is the way to the leader: a link to it, or to a node that forwards.
//
// One goroutine minds it, so that a call needs no timer. When answers stop, it asks the route's
// own node whether it lives, and leaves a question about the next leader open at another node.
// A route that has a successor is retired: it takes no new calls, and those in flight are cut off
// unless its node still answers and knows the successor's term.
type route struct {
	*finder
	link   *link
	pipe   *rpc.Pipe
	leader atomic.Pointer[pb.GetLeaderResponse]

	pending atomic.Int64
	answers atomic.Uint64
	// quietSince is 1 + the link's count of pages while an examination is overdue, and else 0.
	quietSince  atomic.Uint64
	stir, alarm chan struct{}

	open        context.Context
	cut         context.CancelFunc
	serving     context.Context
	stopServing context.CancelFunc

	// These belong to the goroutine.
	patience  time.Duration
	stopWatch context.CancelFunc
}

func newRoute(f *finder, l *link, leader *pb.GetLeaderResponse) *route {
	r := &route{finder: f, link: l.hold(), patience: minPatience, stir: make(chan struct{}, 1), alarm: make(chan struct{}, 1)}
	r.leader.Store(leader)
	r.pipe = rpc.NewPipe(l.conn, r.relayed)
	r.open, r.cut = context.WithCancel(f.tasks.ctx)
	r.serving, r.stopServing = context.WithCancel(r.open)
	return r
}

func (r *route) term() uint64 { return r.leader.Load().Term }

// yieldsTo reports whether a route to the leader of the term would be better than this one.
func (r *route) yieldsTo(term uint64, direct bool) bool {
	own := r.leader.Load()
	return term > own.Term || term == own.Term && direct && own.NodeId != own.LeaderId
}

// relayed takes the hint that comes with an answer from a node that does not lead.
func (r *route) relayed(hint *pb.LeaderHint) {
	if r.hinted(hint); hint.GetTerm() > r.term() {
		signal(r.alarm)
	}
}

// begin and end bracket a wait for an answer.
func (r *route) begin() {
	if r.pending.Add(1) == 1 {
		signal(r.stir)
	}
}

func (r *route) end(answered bool) {
	if r.pending.Add(-1); answered {
		r.answers.Add(1)
	}
}

// failed has the route examined at once, because of an error.
func (r *route) failed(err *fault.Error) {
	r.hinted(err.Leader)
	signal(r.alarm)
}

// strayed reports whether a refusal means that the route's address now belongs to another cluster,
// and not that the request held another cluster's cursor.
func (r *route) strayed(ctx context.Context, refusal *fault.Error) bool {
	if refusal.Reason != fault.WrongCluster {
		return false
	}
	_, err := r.link.glance(ctx)
	return err != nil
}

// silent reports whether the node has been asked if it lives, and nothing at all has come since.
func (r *route) silent() bool { return r.quietSince.Load() == 1+r.link.pages.Load() }

// abandon gives up the route and its connection.
func (r *route) abandon() {
	r.link.discard()
	r.cut()
}

func (r *route) retire() {
	r.stopServing()
	if signal(r.stir); r.silent() && r.current.Load() != nil {
		r.abandon()
	}
}

func (r *route) run() {
	defer r.link.release()
	defer r.pipe.Close()
	defer r.withdraw(r)
	defer r.cut()
	defer context.AfterFunc(r.link.usable, r.cut)()
	timer := time.NewTimer(r.patience)
	defer timer.Stop()
	for stalls := 0; ; {
		var overdue <-chan time.Time
		var stir <-chan struct{}
		switch {
		case r.pending.Load() > 0:
			timer.Reset(r.patience * time.Duration(min(1+stalls, 4)))
			overdue = timer.C
		case r.serving.Err() != nil:
			return
		default:
			stalls, stir = 0, r.stir
			r.unwatch()
		}
		answers := r.answers.Load()
		select {
		case <-r.open.Done():
			return
		case <-stir:
			continue
		case <-r.alarm:
		case <-overdue:
			if r.answers.Load() != answers || r.pending.Load() == 0 {
				stalls = 0
				r.unwatch()
				continue
			}
			if stalls++; stalls > 1 {
				r.watch() // The node answers, but it may be cut off from the others.
			}
		}
		if !r.examine() {
			return
		}
	}
}

// examine asks the route's node who leads, and reports whether the route may stay open.
func (r *route) examine() bool {
	var answer *pb.GetLeaderResponse
	var err error
	began, pages, done := time.Now(), r.link.pages.Load(), make(chan struct{})
	go func() {
		defer close(done)
		answer, err = r.link.glance(r.open)
	}()
	select {
	case <-done:
	case <-time.After(r.patience):
		r.quietSince.Store(1 + pages)
		if r.watch(); r.serving.Err() != nil {
			r.retire()
		}
		<-done
		r.quietSince.Store(0)
	}
	r.patience = min(max(minPatience, 2*time.Since(began)), hedgeDelay)
	switch {
	case err == nil && r.serving.Err() == nil:
		r.install(r.link, answer)
		r.hinted(hintOf(answer))
		return true
	case errors.Is(err, fault.NoQuorum):
		r.withdraw(r)
	case err != nil:
		return false
	}
	successor := r.current.Load()
	return successor == nil || successor.link == r.link || answer.GetTerm() >= successor.term()
}

// watch holds a question about the next leader open at another node, until unwatch.
func (r *route) watch() {
	if r.stopWatch != nil || r.serving.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(r.serving)
	r.stopWatch = cancel
	r.tasks.start(func() {
		if found, err := r.search(ctx, r.newManager(), quest{afterTerm: r.term(), avoid: r.link}); err == nil {
			r.adopt(ctx, found, nil)
		}
	})
}

func (r *route) unwatch() {
	if r.stopWatch != nil {
		r.stopWatch()
		r.stopWatch = nil
		r.trouble.Store(nil)
	}
}
