// Package feed holds a node's copy of the record and its recent changes, and serves readers from
// them: single reads, listings at one revision, and pages of the feed.
//
// Each change is encoded once, into a ring that is bounded in bytes. A reader is only its cursor:
// a slow one has no queue here, and one that falls off the ring gets a reset.
package feed

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Feed is safe for concurrent use, with one writer.
type Feed struct {
	nodeID int32

	mu     sync.RWMutex
	state  *membership.State
	frozen atomic.Pointer[membership.State]
	// fresh holds the entries of the write that is under way.
	fresh []entry

	ring             ring
	listings, resets pins
}

// New returns a feed over a state, which from now on may change only in Write.
func New(nodeID int32, state *membership.State, ringBytes int) *Feed {
	f := &Feed{nodeID: nodeID, state: state}
	f.ring.limit = ringBytes
	f.ring.restart(state.Revision())
	return f
}

// Write runs a function that changes the state, with readers shut out. The function publishes each
// change that it has applied.
func (f *Feed) Write(write func(state *membership.State, publish func(*pb.Change))) {
	f.mu.Lock()
	defer f.mu.Unlock()
	write(f.state, func(c *pb.Change) { f.fresh = append(f.fresh, encode(c)) })
	if frozen := f.frozen.Load(); frozen != nil && frozen.Revision() != f.state.Revision() {
		f.frozen.Store(nil)
	}
	f.ring.append(slices.Clone(f.fresh), f.state.Revision())
	clear(f.fresh)
	f.fresh = f.fresh[:0]
}

// Replace swaps in the state that a function returns, with readers shut out. Readers that were
// behind it get a reset.
func (f *Feed) Replace(replace func() *membership.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = replace()
	f.frozen.Store(nil)
	f.ring.restart(f.state.Revision())
}

// Read runs a quick function on the current state, with the writer shut out.
func (f *Feed) Read(read func(*membership.State)) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	read(f.state)
}

// Freeze returns the current state for a long read, which does not hold up the writer.
func (f *Feed) Freeze() *membership.State {
	if frozen := f.frozen.Load(); frozen != nil {
		return frozen
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frozen.Load() == nil {
		f.frozen.Store(f.state.Freeze())
	}
	return f.frozen.Load()
}

// Revision returns the current revision without waiting for the writer.
func (f *Feed) Revision() uint64 { return f.ring.head.Load() }

// WaitFor returns when the state has reached the revision, or with the context's error.
func (f *Feed) WaitFor(ctx context.Context, revision uint64) error {
	for head := f.Revision(); head < revision; head = f.Revision() {
		select {
		case <-f.ring.next(head, interest{kinds: membership.NodeKinds}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Sweep lets go of what readers have stopped using. Call it about once a second.
func (f *Feed) Sweep(now time.Time) {
	f.listings.sweep(now)
	f.resets.sweep(now)
	f.ring.sweep(now)
}
