package feed

import (
	"slices"
	"sync"
	"time"

	"github.com/rollcall/rollcall/membership"
)

const (
	// PinLifetime is how long a listing or a reset may pause between two pages.
	PinLifetime = 30 * time.Second
	// maxPins bounds the old states that are kept; past it the one unused the longest goes.
	maxPins = 64
)

// pins keeps frozen states for readers that take them in parts. Readers at one revision share one.
type pins struct {
	mu   sync.Mutex
	list []pin
}

type pin struct {
	state      *membership.State
	made, used time.Time
}

func (p *pins) keep(state *membership.State, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.use(state.Revision(), now) != nil {
		return
	}
	if len(p.list) == maxPins {
		idlest := slices.MinFunc(p.list, func(a, b pin) int { return a.used.Compare(b.used) })
		p.list = slices.DeleteFunc(p.list, func(x pin) bool { return x == idlest })
	}
	p.list = append(p.list, pin{state, now, now})
}

func (p *pins) find(revision uint64, now time.Time) *membership.State {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.use(revision, now)
}

func (p *pins) use(revision uint64, now time.Time) *membership.State {
	for i := range p.list {
		if p.list[i].state.Revision() == revision {
			p.list[i].used = now
			return p.list[i].state
		}
	}
	return nil
}

// newest returns the state that was pinned last, if that was after the time.
func (p *pins) newest(after time.Time) *membership.State {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.list) - 1; last >= 0 && p.list[last].made.After(after) {
		return p.list[last].state
	}
	return nil
}

func (p *pins) sweep(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list = slices.DeleteFunc(p.list, func(x pin) bool { return now.Sub(x.used) > PinLifetime })
}

// KeepListing keeps a frozen state for the further pages of a listing.
func (f *Feed) KeepListing(state *membership.State, now time.Time) { f.listings.keep(state, now) }

// Listing returns the state that a listing's pages are from, or nil if this node does not have it.
func (f *Feed) Listing(revision uint64, now time.Time) *membership.State {
	return f.pinned(&f.listings, revision, now)
}

// pinned falls back on the current state, which is the same on every node at one revision.
func (f *Feed) pinned(p *pins, revision uint64, now time.Time) *membership.State {
	if state := p.find(revision, now); state != nil || f.Revision() != revision {
		return state
	}
	if state := f.Freeze(); state.Revision() == revision {
		return state
	}
	return nil
}
