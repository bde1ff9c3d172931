package membership

import (
	"time"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
)

// A change of load reaches members at one for each repaceCost, since each is a change in the feed
// that costs far more than the beats that it saves meanwhile.
const (
	repaceCost  = 500 * time.Microsecond
	repaceBurst = 200 * time.Millisecond
)

// Interval returns the interval that the leader chooses for a member that names none.
func (d *Detector) Interval(sessionTimeout time.Duration, streaming bool) time.Duration {
	if !streaming {
		return sessionTimeout / 4
	}
	return min(d.config.Interval*time.Duration(d.stretch), sessionTimeout/4)
}

// pace brings the interval of a member that has just beaten in line with how it beats and the load.
func (d *Detector) pace(s *session) {
	if s.named {
		return
	}
	switched := s.paced != (s.stream != 0)
	d.setPaced(s, s.stream != 0)
	if want := d.Interval(s.member.SessionTimeout.AsDuration(), s.paced); want != s.interval && (switched || d.repacedUntil < d.clock+repaceBurst) {
		d.repacedUntil = max(d.repacedUntil, d.clock) + repaceCost
		s.interval = want
		d.decide(s, storepb.VerdictKind_VERDICT_KIND_INTERVAL).IntervalNanos = int64(want)
	}
}

// setPaced keeps the count of paced members, and stretches their interval by a power of two so
// that they stay within the rate. It shrinks late, since each change rewrites every record.
func (d *Detector) setPaced(s *session, paced bool) {
	switch {
	case s.paced == paced:
		return
	case paced:
		d.paced++
	default:
		d.paced--
	}
	s.paced = paced
	room := func(stretch int) float64 {
		return float64(d.config.MaxRate) * d.config.Interval.Seconds() * float64(stretch)
	}
	for float64(d.paced) > room(d.stretch) {
		d.stretch *= 2
	}
	for d.stretch > 1 && float64(d.paced) < 0.75*room(d.stretch/2) {
		d.stretch /= 2
	}
}
