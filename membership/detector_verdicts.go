package membership

import (
	"container/heap"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
)

const (
	never = time.Duration(math.MinInt64 / 2)

	// A member flaps if it turns suspect within flapWindow of recovering. Each flap in a row doubles
	// the beats that it needs to be alive again, up to maxFlaps times.
	flapWindow = 30 * time.Second
	maxFlaps   = 5

	// maxVerdictBytes bounds one command of verdicts.
	maxVerdictBytes = 1 << 20
)

// patience is the silence after which a member is suspect.
func (d *Detector) patience(s *session) time.Duration {
	return time.Duration(d.config.Missed) * s.expected
}

func (d *Detector) deadAt(s *session) time.Duration {
	end := s.heard + s.member.SessionTimeout.AsDuration()
	if s.unheard {
		return max(end, ReconnectGrace)
	}
	return end
}

func (d *Detector) suspectAt(s *session) time.Duration {
	if s.unheard {
		return ReconnectGrace + d.patience(s)
	}
	return s.heard + d.patience(s)
}

// deadline is when the session's next verdict is due if nothing more is heard.
func (d *Detector) deadline(s *session) time.Duration {
	switch {
	case s.over:
		return s.forgetAt
	case s.unheard && !s.silent:
		return ReconnectGrace
	case s.suspect && s.silent:
		return d.deadAt(s)
	default:
		return min(d.suspectAt(s), d.deadAt(s))
	}
}

func (d *Detector) schedule(s *session) {
	s.due = d.deadline(s)
	switch {
	case s.over && s.forgetAt == 0: // Its death has yet to commit.
	case s.slot < 0:
		heap.Push(&d.deadlines, s)
	default:
		heap.Fix(&d.deadlines, s.slot)
	}
}

func (d *Detector) passed(deadline time.Duration) bool {
	if d.clock < d.behindUntil {
		deadline += maxLeeway
	}
	return deadline <= d.clock
}

// Due reports whether a deadline had passed at the last Tick.
func (d *Detector) Due() bool {
	if d.clock < d.stalledUntil {
		return false
	}
	for len(d.deadlines) > 0 && d.passed(d.deadlines[0].due) {
		s := d.deadlines[0]
		if d.passed(d.deadline(s)) {
			return true
		}
		d.schedule(s)
	}
	return false
}

// Judge decides on the members whose deadlines had passed at the last Tick. Between the two the
// leader must have read the beats that had reached it by then.
func (d *Detector) Judge() {
	for d.Due() {
		s := heap.Pop(&d.deadlines).(*session)
		silence := "no beat for " + (d.clock - s.heard).Round(time.Millisecond).String()
		switch {
		case s.over:
			if s.forgetAt != 0 {
				d.decide(s, storepb.VerdictKind_VERDICT_KIND_FORGET)
			}
			continue
		case d.passed(d.deadAt(s)):
			s.over = true
			reason := fmt.Sprintf("%s; its session timeout is %v", silence, s.member.SessionTimeout.AsDuration())
			if s.evicted {
				reason = "evicted by an operator, and its lease has run out"
			}
			d.change(s, storepb.VerdictKind_VERDICT_KIND_DEAD, reason).Positions = s.positions
		case !s.suspect && d.passed(d.suspectAt(s)):
			d.suspect(s, fmt.Sprintf("missed %d beats: %s", d.config.Missed, silence))
		default:
			s.silent = true
			d.decide(s, storepb.VerdictKind_VERDICT_KIND_SILENT)
		}
		d.schedule(s)
	}
}

// Broken notes that a stream ended without a goodbye. Its member is suspect, unless it has beaten
// elsewhere since, or the leader was stalled and may itself be why.
func (d *Detector) Broken(now time.Duration, id string, stream uint64) {
	s := d.sessions[id]
	if s == nil || s.over || s.stream != stream || now-d.ticked > stallGap || d.clock < d.stalledUntil {
		return
	}
	if s.inRow = 0; !s.suspect {
		d.suspect(s, "its connection broke")
	}
}

func (d *Detector) suspect(s *session, reason string) {
	if s.evicted {
		reason = "evicted by an operator; dead once its lease has run out"
	}
	if d.clock-s.recovered < flapWindow {
		s.flaps = min(s.flaps+1, maxFlaps)
		reason += fmt.Sprintf("; it flaps, and needs %d beats in a row to be alive again", d.needed(s))
	} else {
		s.flaps = 0
	}
	s.suspect, s.silent, s.inRow = true, true, 0
	d.change(s, storepb.VerdictKind_VERDICT_KIND_SUSPECT, reason)
}

func (d *Detector) needed(s *session) int { return d.config.Received << s.flaps }

// recover counts a suspect member's beat. Beats that a stream delivers in a burst were held up on
// the way, and count as one.
func (d *Detector) recover(s *session, inRow, streamed bool) {
	switch {
	case !inRow || s.inRow == 0:
		s.inRow = 1
	case streamed && s.heard-s.counted < s.expected/4:
		return
	default:
		s.inRow++
	}
	if s.counted = s.heard; s.inRow >= d.needed(s) {
		s.suspect, s.recovered = false, s.heard
		d.change(s, storepb.VerdictKind_VERDICT_KIND_ALIVE, fmt.Sprintf("heard %d beats in a row", s.inRow))
	}
}

func (d *Detector) decide(s *session, kind storepb.VerdictKind) *storepb.Verdict {
	v := &storepb.Verdict{Kind: kind, MemberId: s.member.Id, Epoch: s.member.Epoch}
	d.verdicts = append(d.verdicts, v)
	return v
}

// change decides on a change of state. Its last-heard time is on the monotonic clock until it is taken.
func (d *Detector) change(s *session, kind storepb.VerdictKind, reason string) *storepb.Verdict {
	v := d.decide(s, kind)
	v.Reason, v.Flaps = reason, s.flaps
	if !s.unheard {
		v.LastHeard, s.digested = timestamppb.New(time.Unix(0, int64(s.heardAt))), s.heardAt
	}
	return v
}

// Decided reports whether there are verdicts to take.
func (d *Detector) Decided() bool { return len(d.verdicts) > 0 }

// Take returns the oldest verdicts, as many as fit one command. They must be committed in this
// order, and then given to Committed. Wall is the wall clock's reading at now, and is only shown.
func (d *Detector) Take(now time.Duration, wall time.Time) []*storepb.Verdict {
	count, bytes := 0, 0
	for ; count < len(d.verdicts) && bytes < maxVerdictBytes; count++ {
		v := d.verdicts[count]
		bytes += overheadBytes + len(v.MemberId) + len(v.Reason) + positionBytes(v.Positions)
		if v.LastHeard != nil {
			v.LastHeard = wallTime(time.Duration(v.LastHeard.AsTime().UnixNano()), now, wall)
		}
	}
	taken := d.verdicts[:count:count]
	if d.verdicts = d.verdicts[count:]; len(d.verdicts) == 0 {
		d.verdicts = nil
	}
	return taken
}

func wallTime(then, now time.Duration, wall time.Time) *timestamppb.Timestamp {
	return timestamppb.New(wall.Add(then - now))
}

// Committed tells the detector that verdicts it gave out are in the log for good.
func (d *Detector) Committed(verdicts []*storepb.Verdict) {
	for _, v := range verdicts {
		if s := d.sessions[v.MemberId]; s != nil && s.member.Epoch == v.Epoch && v.Kind == storepb.VerdictKind_VERDICT_KIND_HEARD {
			s.unsettled--
		}
	}
}

// deadlines is a heap of sessions by the time at which each is next looked at.
type deadlines []*session

func (h deadlines) Len() int           { return len(h) }
func (h deadlines) Less(i, j int) bool { return h[i].due < h[j].due }

func (h deadlines) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *deadlines) Push(x any) {
	s := x.(*session)
	s.slot, *h = len(*h), append(*h, s)
}

func (h *deadlines) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h, s.slot = nil, (*h)[:last], -1
	return s
}
