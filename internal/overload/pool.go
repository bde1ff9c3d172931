package overload

import "sync/atomic"

// A Pool counts what is in use of something limited. Vital work may go on to twice the limit, so
// other work cannot crowd it out. It is safe for concurrent use.
type Pool struct {
	Limit int64
	used  atomic.Int64
}

// Take reports whether there was room, and then the caller must Give the units back. While any
// room is left a request of any size fits, so that small ones cannot starve a large one.
func (p *Pool) Take(units int64, vital bool) bool {
	limit := p.Limit
	if vital {
		limit *= 2
	}
	for {
		used := p.used.Load()
		if used >= limit {
			return false
		}
		if p.used.CompareAndSwap(used, used+units) {
			return true
		}
	}
}

// Give returns units that were taken.
func (p *Pool) Give(units int64) { p.used.Add(-units) }

// Used returns the share of the limit that is taken.
func (p *Pool) Used() float64 { return float64(p.used.Load()) / float64(p.Limit) }
