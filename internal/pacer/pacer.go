// Package pacer sets how much garbage a node's heap may hold. Go's fixed share suits neither end:
// a small, busy node would collect a hundred times a second, and a large one would double in size.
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
	// A large heap grows by minPercent between collections.
	minPercent = 30
	// A small one grows by what it allocates in four intervals, up to maxHeadroom.
	maxHeadroom = 80 << 20
	// minHeap is the heap below which Go does not collect at 100%.
	minHeap = 4 << 20
	// After a burst of maxHeadroom or more, the first interval that allocates less than this gives
	// the garbage back to the system. Go would keep it for minutes.
	quietBytes = 256 << 10
)

// percent returns the GC percentage for a heap that allocated so much in the last interval.
func percent(live, allocated uint64) int {
	return max(minPercent, int(100*min(max(4*allocated, minHeap), maxHeadroom)/max(live, minHeap)))
}

// Run paces the whole process until ctx ends. It leaves an operator's GOGC alone.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var total, burst uint64
	for inForce := 100; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		metrics.Read(samples)
		allocated := samples[1].Value.Uint64() - total
		wanted := percent(samples[0].Value.Uint64(), allocated)
		total += allocated
		// Each change stops the world for a moment, so small ones are not made.
		if 4*max(wanted, inForce) > 5*min(wanted, inForce) || wanted == minPercent && inForce != minPercent {
			inForce = wanted
			debug.SetGCPercent(wanted)
		}
		if burst += allocated; allocated < quietBytes {
			if burst >= maxHeadroom {
				debug.FreeOSMemory()
			}
			burst = 0
		}
	}
}
