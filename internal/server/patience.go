package server

import (
	"cmp"
	"context"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	// answerMargin is the most by which a node answers ahead of the caller's deadline, so that the
	// caller learns the cause and not only that time ran out.
	answerMargin = 50 * time.Millisecond
	// largeCallTime bounds a call with a large request. A burst of those can take longer to cross a
	// network than the request timeout, and if each were then sent again, none would ever be answered.
	largeCallTime = time.Minute
)

// bound limits a call's time. With no patience, that is to the request timeout.
func (n *node) bound(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	limit := cmp.Or(patience, n.settings.RequestTimeout)
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		limit = min(limit, left-min(left/10, answerMargin))
	}
	return context.WithTimeout(ctx, limit)
}

// boundCall is bound for a method's call with a request of so many bytes.
func (n *node) boundCall(ctx context.Context, m *method, bytes int) (context.Context, context.CancelFunc) {
	if m.patience > 0 || bytes <= minCallBytes {
		return n.bound(ctx, m.patience)
	}
	return n.boundWhileWorking(ctx, largeCallTime)
}

// boundWhileWorking is bound for a call whose time is also up once the node has gone for the request
// timeout without a leader or, if it leads, without committing what waits.
func (n *node) boundWhileWorking(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := n.bound(ctx, patience)
	timeout, done := n.settings.RequestTimeout, make(chan struct{})
	go func() {
		defer close(done)
		for worked := time.Now(); time.Since(worked) < timeout && sleep.For(ctx, timeout/10); {
			if at := n.role.Load().workedAt(time.Now()); at.After(worked) {
				worked = at
			}
		}
	}()
	return expiring{ctx, done}, cancel
}

func (r *role) workedAt(now time.Time) time.Time {
	switch {
	case r.Leader == nil:
		return time.Time{}
	case r.leadership == nil:
		return now
	}
	return cmp.Or(r.leadership.CommittingSince(), now)
}

// An expiring context ends, as if at its deadline, when done is closed.
type expiring struct {
	context.Context
	done chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.done }

func (e expiring) Err() error {
	select {
	case <-e.done:
		return cmp.Or(e.Context.Err(), context.DeadlineExceeded)
	default:
		return nil
	}
}
