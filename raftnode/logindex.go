package raftnode

import (
	"sort"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// The cache of the newest entries is bounded both ways. It always holds the last one.
const (
	maxCacheBytes   = 10 << 20
	maxCacheEntries = 256
)

// position names an entry.
type position struct{ index, term uint64 }

// logIndex is what is kept in memory about the log: the term, cost and kind of
// every entry, and the newest entries whole. It is safe for concurrent use.
type logIndex struct {
	last atomic.Uint64 // 0 if the log is empty.

	mu         sync.RWMutex
	marks      []mark
	cache      []*raft.Log
	cacheBytes int
}

type mark struct {
	term  uint64
	total int64 // The running sum of costs, up to and including this entry.
	kind  raft.LogType
}

// offset finds index in a slice of length n that ends with the last entry.
func (x *logIndex) offset(index uint64, n int) (int, bool) {
	last := x.last.Load()
	return n - 1 - int(last-index), index <= last && last-index < uint64(n)
}

func (x *logIndex) add(entry *raft.Log) {
	x.mu.Lock()
	defer x.mu.Unlock()
	m := mark{entry.Term, entryCost(entry), entry.Type}
	if n := len(x.marks); n > 0 {
		m.total += x.marks[n-1].total
	}
	x.marks = append(x.marks, m)
	x.last.Store(entry.Index)
	x.cache = append(x.cache, entry)
	x.cacheBytes += len(entry.Data)
	for len(x.cache) > 1 && (x.cacheBytes > maxCacheBytes || len(x.cache) > maxCacheEntries) {
		x.cacheBytes -= len(x.cache[0].Data)
		x.cache[0] = nil
		x.cache = x.cache[1:]
	}
}

// dropBefore forgets the entries before index, if that one is in the log.
func (x *logIndex) dropBefore(index uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if i, ok := x.offset(index, len(x.marks)); ok {
		x.marks = x.marks[i:]
	}
}

// dropFrom forgets the entry at index and all after it.
func (x *logIndex) dropFrom(index uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if index > x.last.Load() {
		return
	}
	x.cache, x.cacheBytes = nil, 0
	if i, ok := x.offset(index-1, len(x.marks)); ok {
		x.marks = x.marks[:i+1]
		x.last.Store(index - 1)
	} else {
		x.marks = nil
		x.last.Store(0)
	}
}

// first returns 0 if the log is empty.
func (x *logIndex) first() uint64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if len(x.marks) == 0 {
		return 0
	}
	return x.last.Load() + 1 - uint64(len(x.marks))
}

func (x *logIndex) tip() position {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if len(x.marks) == 0 {
		return position{}
	}
	return position{x.last.Load(), x.marks[len(x.marks)-1].term}
}

func (x *logIndex) holds(p position) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	i, ok := x.offset(p.index, len(x.marks))
	return ok && x.marks[i].term == p.term
}

// lookup reports whether the entry is in the log. It returns a cached entry whole, any other
// command without its data, and otherwise nil.
func (x *logIndex) lookup(index uint64) (known *raft.Log, ok bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	at, ok := x.offset(index, len(x.marks))
	switch i, cached := x.offset(index, len(x.cache)); {
	case ok && cached:
		known = x.cache[i]
	case ok && x.marks[at].kind == raft.LogCommand:
		known = &raft.Log{Index: index, Term: x.marks[at].term, Type: raft.LogCommand}
	}
	return known, ok
}

// cost sums the entries after from, up to and including to. The first entry of
// the log never counts.
func (x *logIndex) cost(from, to uint64) int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.totalAt(to) - x.totalAt(from)
}

func (x *logIndex) totalAt(index uint64) int64 {
	if len(x.marks) == 0 {
		return 0
	}
	i, _ := x.offset(min(index, x.last.Load()), len(x.marks))
	return x.marks[max(i, 0)].total
}

// reachBack returns the earliest index in the log whose cost to index is within budget.
func (x *logIndex) reachBack(index uint64, budget int64) uint64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	floor := x.totalAt(index) - budget
	i := sort.Search(len(x.marks), func(i int) bool { return x.marks[i].total >= floor })
	return x.last.Load() + 1 - uint64(len(x.marks)-i)
}
