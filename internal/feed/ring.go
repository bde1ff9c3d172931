package feed

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/membership"
)

const (
	// While a large reset is handed out, and for stretchTime after, the ring may grow to stretch
	// times its limit. Otherwise a busy cluster would outrun every reader that it had just reset.
	stretch     = 8
	stretchTime = 2 * time.Second
)

// A ring holds every change after floor, up to head.
type ring struct {
	limit int
	head  atomic.Uint64

	mu    sync.Mutex
	floor uint64
	// entries grows only at its end, so a reader may use a slice of it without the lock.
	entries []*entry
	// dropped counts bytes that were trimmed but are still held by the array under entries.
	bytes, dropped int
	stretchedAt    time.Time
	// Readers wait by interest, so that a change wakes only those that it may concern.
	waiting map[membership.Kinds]map[interest]chan struct{}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (r *ring) restart(revision uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.floor, r.entries, r.bytes, r.dropped = revision, nil, 0, 0
	r.head.Store(revision)
	r.wakeAll()
}

// append keeps the entries' memory.
func (r *ring) append(entries []entry, head uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all summary
	for i := range entries {
		e := &entries[i]
		all.add(e.summary)
		r.entries = append(r.entries, e)
		r.bytes += entryBytes + cap(e.encoded)
	}
	if len(entries) == 0 && head != r.head.Load() {
		all.kinds, all.mixed = membership.NodeKinds, true
	}
	r.head.Store(head)
	for kinds, readers := range r.waiting {
		if kinds&all.kinds == 0 {
			continue
		}
		for i, wake := range readers {
			if all.concerns(i) {
				close(wake)
				delete(readers, i)
			}
		}
	}
	r.trim()
}

func (r *ring) trim() {
	limit := r.limit
	if !r.stretchedAt.IsZero() {
		limit *= stretch
	}
	for r.bytes > limit && len(r.entries) > 1 {
		size := entryBytes + cap(r.entries[0].encoded)
		r.floor, r.entries, r.bytes, r.dropped = r.entries[0].revision, r.entries[1:], r.bytes-size, r.dropped+size
	}
	if r.dropped > r.limit/4 {
		r.entries, r.dropped = append(make([]*entry, 0, len(r.entries)*3/2), r.entries...), 0
		r.wakeAll() // Readers whom nothing concerned must move on before they fall off.
	}
}

func (r *ring) wakeAll() {
	for _, readers := range r.waiting {
		for _, wake := range readers {
			close(wake)
		}
	}
	r.waiting = map[membership.Kinds]map[interest]chan struct{}{}
}

func (r *ring) stretch(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stretchedAt = now
}

// maxInterests is how many interests may pile up from readers that have gone before all are dropped.
const maxInterests = 100_000

func (r *ring) sweep(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.stretchedAt) > stretchTime {
		r.stretchedAt = time.Time{}
		r.trim()
	}
	interests := 0
	for _, readers := range r.waiting {
		interests += len(readers)
	}
	if interests > maxInterests {
		r.wakeAll()
	}
}

// after returns the entries after a revision and the head, or false if some are gone.
func (r *ring) after(revision uint64) ([]*entry, uint64, bool) {
	r.mu.Lock()
	entries, floor, head := r.entries, r.floor, r.head.Load()
	r.mu.Unlock()
	from, _ := slices.BinarySearchFunc(entries, revision+1, func(e *entry, revision uint64) int { return cmp.Compare(e.revision, revision) })
	return entries[from:], head, revision >= floor
}

// next returns a channel that is closed when there may be something of interest after the revision.
func (r *ring) next(revision uint64, i interest) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.head.Load() != revision {
		return closed
	}
	if r.waiting[i.kinds] == nil {
		r.waiting[i.kinds] = map[interest]chan struct{}{}
	}
	wake := r.waiting[i.kinds][i]
	if wake == nil {
		wake = make(chan struct{})
		r.waiting[i.kinds][i] = wake
	}
	return wake
}
