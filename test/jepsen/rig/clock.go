//go:build linux

package rig

// A pace is a stretch of time with one rate of drift.
type pace struct {
	// from is the true monotonic reading at which it began, and skew what had built up by then.
	from, skew, ppm int64
}

func (p *pace) skewAt(now int64) int64 { return p.skew + (now-p.from)*p.ppm/1e6 }

// Clock returns the node's monotonic reading and what to add to its wall clock, given a way to read
// the true monotonic clock. It takes no lock, which would hide races from the race detector.
func (m *Machine) Clock(read func() int64) (monotonic, wallOffset int64) {
	for {
		now := read()
		p := m.pace.Load()
		if ppm := m.DriftPPM.Load(); ppm != p.ppm {
			now = read() // Later than any reading that was judged at the old rate.
			m.pace.CompareAndSwap(p, &pace{from: now, skew: p.skewAt(now), ppm: ppm})
			continue
		}
		now = max(now, p.from)
		skew, offset := p.skewAt(now), m.WallOffset.Load()
		if p.ppm != 0 || offset != 0 {
			m.ClockHits.Add(1)
		}
		return now + skew, offset + skew
	}
}
