package client

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// staleAfter is the silence, two bookmarks and a half, after which a view is stale.
	staleAfter = 1250 * time.Millisecond
	// maxRecentEntries bounds the members, items and roles in the changes kept for consumers.
	maxRecentEntries = 16 << 10
)

// processStart lets a reading of the monotonic clock be stored in an atomic integer.
var processStart = time.Now()

// A snapshot is a replica's contents at one revision. It is never modified.
type snapshot struct {
	state  *membership.State
	loaded bool
	// recent holds every change after the revision base.
	recent     []*pb.Change
	base       uint64
	superseded chan struct{}
}

// since yields the changes that lead to the snapshot from an earlier state, or from nothing.
func (s *snapshot) since(old *membership.State) iter.Seq[*pb.Change] {
	switch {
	case old == nil:
		return membership.Diff(membership.NewState(), s.state)
	case old.Revision() < s.base:
		return membership.Diff(old, s.state)
	}
	return slices.Values(s.recent[sort.Search(len(s.recent), func(i int) bool { return s.recent[i].Revision > old.Revision() }):])
}

// A replica turns the pages of one fetch into snapshots.
type replica struct {
	*finder
	key  string
	ctx  context.Context
	stop context.CancelCauseFunc
	// views is guarded by the mutex of replicas.
	views     int
	consumers atomic.Int64
	latest    atomic.Pointer[snapshot]
	// freshUntil counts from processStart.
	freshUntil atomic.Int64

	// These belong to the fetch. During a reset, state is the one being staged.
	state         *membership.State
	resetting     bool
	recentEntries int
}

func newReplica(f *finder) *replica {
	r := &replica{finder: f, state: membership.NewState()}
	r.latest.Store(&snapshot{state: r.state.Freeze(), superseded: make(chan struct{})})
	r.broke()
	return r
}

func (r *replica) stale() bool { return int64(time.Since(processStart)) >= r.freshUntil.Load() }

func (r *replica) broke() { r.freshUntil.Store(int64(time.Since(processStart))) }

// apply takes one page. Readers see nothing of a reset until it is whole.
func (r *replica) apply(page *pb.FetchResponse) error {
	if page.Reset_ {
		r.state, r.resetting = membership.NewState(), true
		r.broke()
	}
	for _, change := range page.Changes {
		r.state.Apply(change)
	}
	if page.Partial {
		return nil
	}
	r.state.Advance(page.Revision)
	if page.LinkStale {
		r.broke()
	} else {
		r.freshUntil.Store(int64(time.Since(processStart) + staleAfter))
	}
	if old := r.latest.Load(); r.resetting || r.state.Revision() > old.state.Revision() {
		r.publish(old, page.Changes)
	}
	return nil
}

func (r *replica) publish(old *snapshot, changes []*pb.Change) {
	next := &snapshot{state: r.state.Freeze(), loaded: true, base: r.state.Revision(), superseded: make(chan struct{})}
	if r.resetting || r.consumers.Load() == 0 {
		r.resetting, r.recentEntries = false, 0
	} else {
		// Appending touches nothing that an earlier snapshot can see.
		next.recent, next.base = append(old.recent, changes...), old.base
		for _, change := range changes {
			r.recentEntries += entries(change)
		}
		for r.recentEntries > maxRecentEntries && len(next.recent) > len(changes) {
			r.recentEntries -= entries(next.recent[0])
			next.recent, next.base = next.recent[1:], next.recent[0].Revision
		}
	}
	r.latest.Store(next)
	close(old.superseded)
}

func entries(c *pb.Change) int {
	return 1 + len(c.Members) + len(c.RemovedMembers) + len(c.Roles) + len(c.RemovedRoles) + len(c.Events) +
		len(c.Items.GetPut()) + len(c.Items.GetDrop()) + len(c.Heartbeats.GetMoved()) + len(c.Heartbeats.GetLate())
}

// replicas holds one replica for each filter that has a view.
type replicas struct {
	mu       sync.Mutex
	byFilter map[string]*replica
}

func (rs *replicas) open(f *finder, filter membership.Filter) *replica {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	key := fmt.Sprintf("%d %q %q %q", filter.Kinds, filter.Groups, filter.Prefix, filter.Link)
	r := rs.byFilter[key]
	if r == nil || r.ctx.Err() != nil {
		r = newReplica(f)
		r.key = key
		r.ctx, r.stop = context.WithCancelCause(f.tasks.ctx)
		f.tasks.start(func() {
			r.stop((&follower{finder: f, filter: filter.Proto(), page: r.apply, broke: r.broke, wholePages: true}).run(r.ctx))
		})
		rs.byFilter[key] = r
	}
	r.views++
	return r
}

func (rs *replicas) release(r *replica) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.views--; r.views > 0 {
		return
	}
	if r.stop(ErrClosed); rs.byFilter[r.key] == r {
		delete(rs.byFilter, r.key)
	}
}
