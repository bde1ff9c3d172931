// Package rounds shares one piece of work among all who asked for it before it began.
package rounds

import (
	"context"
	"sync"
)

// Rounds is safe for concurrent use.
type Rounds struct {
	asked chan struct{}
	mu    sync.Mutex
	next  *round
	// err is set once nothing more will be served.
	err error
}

type round struct {
	done chan struct{}
	err  error
}

// New returns Rounds that somebody must Serve.
func New() *Rounds { return &Rounds{asked: make(chan struct{}, 1)} }

// Join returns the outcome of a round that begins after the call, or ctx's error.
func (rs *Rounds) Join(ctx context.Context) error {
	rs.mu.Lock()
	if rs.next == nil && rs.err == nil {
		rs.next = &round{done: make(chan struct{})}
		select {
		case rs.asked <- struct{}{}:
		default:
		}
	}
	r, err := rs.next, rs.err
	rs.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Serve runs rounds until ctx ends. The work must then fail, and all later calls get its error.
func (rs *Rounds) Serve(ctx context.Context, work func() error) {
	for {
		select {
		case <-rs.asked:
		case <-ctx.Done():
		}
		r := rs.take(nil)
		err := work()
		if r.finish(err); err != nil && ctx.Err() != nil {
			rs.take(err).finish(err)
			return
		}
	}
}

func (rs *Rounds) take(final error) *round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.next
	rs.next, rs.err = nil, final
	return r
}

func (r *round) finish(err error) {
	if r != nil {
		r.err = err
		close(r.done)
	}
}
