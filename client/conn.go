package client

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// stalePatience is how long a stale read waits for the leader before it turns to any node.
const stalePatience = 250 * time.Millisecond

// conn is the connection that Client.Conn returns.
type conn struct{ *finder }

func (c conn) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	if read, ok := request.(interface{ GetStale() bool }); ok && read.GetStale() {
		return c.readStale(ctx, call{method: method, request: request, response: response})
	}
	if transfer, ok := request.(*pb.TransferLeadershipRequest); ok && transfer.Id == nil {
		if moved, ok := response.(*pb.TransferLeadershipResponse); ok {
			return c.transferToAny(ctx, moved)
		}
	}
	return c.invoke(ctx, call{method: method, request: request, response: response})
}

func (c conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	var stream grpc.ClientStream
	err := c.persist(ctx, call{}, func(r *route) (err error) {
		release := sync.OnceFunc(r.link.hold().release)
		stream, err = r.link.conn.NewStream(ctx, desc, method, append([]grpc.CallOption{grpc.OnFinish(func(error) { release() })}, options...)...)
		if err != nil {
			release()
			if why := fault.From(err); why.Reason == fault.UnknownOutcome {
				return fault.Unreachable.Errorf("%v", why)
			}
		}
		return err
	})
	return stream, err
}

// A call is one unary request.
type call struct {
	method            string
	request, response any
	// patient waits for a leader as long as the context allows, even if it has no deadline.
	patient bool
	// unsure is set once an attempt at a write may have taken effect.
	unsure bool
	// over, if not nil, ends an attempt as the context does.
	over <-chan struct{}
	// sent, if not nil, is set to when the last attempt began.
	sent *time.Time
}

// settledBy reports whether the refusal is the state machine's, which knows of earlier attempts at
// the call. One made on the way there, such as for a revoked token, says nothing about them.
func (c call) settledBy(why *fault.Error) bool {
	switch why.Reason {
	case fault.NotFound, fault.Conflict, fault.IDInUse, fault.StaleEpoch, fault.WrongIncarnation, fault.Evicted,
		fault.StaleSequence, fault.StaleToken, fault.Full:
		return true
	default:
		return why.Reason == fault.TooLarge && c.method == pb.Members_Campaign_FullMethodName
	}
}

func (f *finder) invoke(ctx context.Context, c call) error {
	return f.persist(ctx, c, func(r *route) error {
		if c.sent != nil {
			*c.sent = time.Now()
		}
		return r.invoke(ctx, c)
	})
}

func (r *route) invoke(ctx context.Context, c call) error {
	r.begin()
	err := r.pipe.InvokeUntil(ctx, c.over, c.method, c.request, c.response)
	r.end(err == nil || ctx.Err() == nil)
	return err
}

// persist makes attempts on the present route for as long as another one is safe and worth making.
// A first attempt that succeeds takes no lock and no timer here.
func (f *finder) persist(ctx context.Context, c call, attempt func(*route) error) error {
	var last *fault.Error
	var waiting context.Context
	for r, pause := f.current.Load(), f.retryBackoff; ; pause = min(2*pause, max(maxBackoff, f.retryBackoff)) {
		if r != nil {
			err := attempt(r)
			if err == nil {
				return nil
			}
			why := fault.From(err)
			if ctx.Err() != nil && !why.NotApplied() {
				return f.interrupted(ctx, c, last)
			}
			if last = why; !why.Passing() && !r.strayed(ctx, why) {
				if c.unsure && !c.settledBy(why) {
					return because(errUnsure, why)
				}
				return why
			}
			if why.Reason != fault.Busy && why.Reason != fault.Restoring && why.Reason != fault.NoMirror {
				r.failed(why)
			}
			if !why.NotApplied() && !rpc.Repeatable(c.method, c.request) {
				return why
			}
			c.unsure = c.unsure || !why.NotApplied() && rpc.Writes(c.method)
		}
		if waiting == nil {
			var cancel context.CancelFunc
			waiting, cancel = f.bound(ctx, c.patient)
			defer cancel()
		}
		var err error
		if r, err = f.next(waiting, r, pause, last); err != nil && c.unsure {
			return because(errUnsure, err)
		} else if err != nil {
			return err
		}
	}
}

var errUnsure = fault.UnknownOutcome.Errorf("the write was not answered, and may have happened")

// bound limits a wait for a leader to the request timeout, unless ctx has a deadline of its own.
func (f *finder) bound(ctx context.Context, patient bool) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has || patient {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, f.requestTimeout)
}

// next returns the route for another attempt: a new one at once, or the same after a pause.
func (f *finder) next(ctx context.Context, tried *route, pause time.Duration, last *fault.Error) (*route, error) {
	if tried != nil {
		select {
		case <-tried.serving.Done():
			f.withdraw(tried)
		case <-time.After(max(pause, respite(last))):
		case <-ctx.Done():
		}
		if ctx.Err() != nil && tried.serving.Err() == nil && last.NotApplied() {
			return nil, because(last, ctx.Err())
		}
	}
	if ctx.Err() != nil || f.tasks.ctx.Err() != nil {
		return nil, f.gaveUp(ctx)
	}
	return f.await(ctx)
}

// respite is how long a node that said it was busy is left alone: what it asked for, and up to as
// much again, so that those it turned away do not all return at once.
func respite(err *fault.Error) time.Duration {
	if err == nil || err.Reason != fault.Busy || err.RetryAfter <= 0 {
		return 0
	}
	return err.RetryAfter + rand.N(err.RetryAfter)
}

// interrupted is the error of a call whose context ended while it was in flight.
func (f *finder) interrupted(ctx context.Context, c call, earlier *fault.Error) error {
	err, trouble := fault.From(ctx.Err()), cmp.Or(f.trouble.Load(), earlier)
	switch {
	case trouble == nil || err.Reason == fault.Canceled:
		return err
	case !rpc.Writes(c.method):
		return because(trouble, err)
	}
	return because(err, trouble)
}

// readStale reads from the leader if it answers, and otherwise from any node that does.
func (f *finder) readStale(ctx context.Context, c call) error {
	var avoid *link
	if r := f.current.Load(); r != nil {
		brief, cancel := context.WithTimeout(ctx, stalePatience)
		defer cancel()
		if err := r.invoke(brief, c); err == nil || !fault.From(err).Passing() && !r.strayed(brief, fault.From(err)) {
			return err
		}
		avoid = r.link
	}
	bounded, cancel := f.bound(ctx, false)
	defer cancel()
	waiting, stop := f.tasks.bind(bounded)
	defer stop()
	for manager := f.newManager(); ; {
		f.mu.Lock()
		prefer := f.lastStale // The pages of one listing come from one node.
		f.mu.Unlock()
		found, err := f.search(waiting, manager, quest{leaderless: true, prefer: prefer, avoid: avoid})
		if err != nil {
			return err
		}
		f.mu.Lock()
		f.lastStale = found.link
		f.mu.Unlock()
		err = found.link.conn.Invoke(ctx, c.method, c.request, c.response)
		found.link.release()
		if err == nil {
			return nil
		}
		why := fault.From(err)
		if avoid = found.link; !why.Passing() || errors.Is(why, fault.Timeout) || !sleep.For(waiting, max(f.retryBackoff, respite(why))) {
			return why
		}
	}
}
