// Package pacer sets how much garbage a node's heap may hold. Go's fixed share suits no case: a
// small, busy node would collect a hundred times a second, and a large or quiet one would double
// in size.
package pacer

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	interval = 200 * time.Millisecond
	// A collection is due after minIntervals, and one more for each bytesPerInterval that it must
	// mark. So collecting takes about the same share of the processors at any size.
	minIntervals     = 4
	bytesPerInterval = 4 << 20
	// The headroom is from minPercent of the heap to maxPercent, or to smallHeadroom if that is more.
	minPercent, maxPercent = 10, 30
	smallHeadroom          = 80 << 20
	// minHeap is the heap below which Go does not collect at 100%. Small heaps get no less than
	// smallPercent of it.
	minHeap, smallPercent = 4 << 20, 25

	// Garbage goes back to the system once a burst has been over for calmIntervals, and no more often
	// than every restIntervals. Go would keep it for minutes.
	calmIntervals, restIntervals = 3, 50
)

// headroom returns how much garbage a heap may hold that allocated so much in the last interval.
func headroom(live, allocated uint64) uint64 {
	wanted := allocated * (minIntervals + live/bytesPerInterval)
	return min(max(wanted, live*minPercent/100, minHeap*smallPercent/100), max(live*maxPercent/100, smallHeadroom))
}

// A burst is the time since garbage last went back to the system.
type burst struct {
	peak       uint64
	calm, rest int
}

// over takes an interval's headroom, and reports whether to give the garbage back now.
func (b *burst) over(headroom uint64) bool {
	b.peak, b.rest = max(b.peak, headroom), max(b.rest-1, 0)
	if b.calm++; 2*headroom > b.peak {
		b.calm = 0
	}
	if b.calm < calmIntervals || b.rest > 0 {
		return false
	}
	*b = burst{rest: restIntervals}
	return true
}

// Run paces the whole process until ctx ends. It leaves an operator's GOGC alone.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var total, usual uint64
	var recent burst
	for inForce := 100; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		metrics.Read(samples)
		live, allocated := samples[0].Value.Uint64(), samples[1].Value.Uint64()-total
		// One quiet interval in a busy stretch must not bring a collection on.
		total, usual = total+allocated, max(allocated, usual/4)
		room := headroom(live, usual)
		// Each change stops the world for a moment, so small ones are not made.
		if wanted := int(100 * room / max(live, minHeap)); 4*max(wanted, inForce) > 5*min(wanted, inForce) {
			inForce = wanted
			debug.SetGCPercent(wanted)
		}
		if recent.over(room) {
			debug.FreeOSMemory()
		}
	}
}
