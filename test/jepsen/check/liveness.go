package check

import (
	"math"
	"slices"
	"time"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

const (
	// ProbePause is the time between one probe's answer and the next one's call.
	ProbePause = 40 * time.Millisecond
	// probeCycle is the time between two probes' answers on a machine that keeps up. The rest is a stall.
	probeCycle = ProbePause + 10*time.Millisecond
	// maxProbeGap is the longest that a leader may go unobserved and still count as working throughout.
	maxProbeGap = 400 * time.Millisecond

	// lateness is what the guarantee allows beyond the session timeout.
	lateness = 100 * time.Millisecond
	// settling is how long a leader must last to make progress towards a verdict.
	settling = time.Second
)

// A spell is a series of probes that one leader answered without a break.
type spell []history.Op

func (t *trial) spells() (spells []spell) {
	var last history.Op
	for _, probe := range t.succeeded(history.Probe) {
		if len(spells) == 0 || probe.Until-last.From > maxProbeGap || !t.sameLeader(last.Revision, probe.Revision) {
			spells = append(spells, nil)
		}
		spells[len(spells)-1], last = append(spells[len(spells)-1], probe), probe
	}
	return spells
}

func (t *trial) sameLeader(from, to uint64) bool {
	for revision := from + 1; revision <= to; revision++ {
		c, seen := t.changes[revision]
		if !seen || slices.ContainsFunc(c.Step.Events, func(e *pb.Event) bool { return e.Kind == pb.EventKind_EVENT_KIND_LEADER }) {
			return false
		}
	}
	return true
}

// worked is how long the leader surely worked, without stalls, after a time and with the record
// before a revision.
func (s spell) worked(after time.Duration, before uint64) (total time.Duration) {
	for i := 1; i+1 < len(s) && s[i+1].Revision < before; i++ { // The next probe was sent after this one's answer.
		if s[i-1].Until >= after {
			total += min(s[i].Until-s[i-1].Until, probeCycle)
		}
	}
	return total
}

// notLate gives a leader that was working when the member fell silent its timeout. One that began,
// or came out of a stall, later gets a timeout from then, and a run of leaders two timeouts in all.
func notLate(t *trial, r *Result) {
	spells := t.spells()
	for _, s := range t.Silences {
		ended, over := t.ends[holding{name: s.Member, number: s.Epoch}]
		if _, seen := t.changes[s.Epoch]; !seen || ended.afterGap {
			continue
		}
		if !over {
			ended = end{revision: t.revisions[len(t.revisions)-1] + 1, seen: math.MaxInt64}
		}
		timeout := s.Timeout + s.Timeout/99 // The leader's clock may be 1% slow.
		var inAll time.Duration
		for _, spell := range spells {
			worked := spell.worked(s.Since, ended.revision)
			if worked == 0 {
				continue
			}
			r.expect(worked <= timeout+lateness || spell.worked(0, ended.revision) <= settling+lateness,
				"%s fell silent at %v with a timeout of %v, and outlived %v of one leader's work", s.Member, s.Since, s.Timeout, worked)
			if worked >= settling && t.gentle(history.Span{From: s.Since, Until: spell[len(spell)-1].Until}) {
				inAll += worked
			}
		}
		if limit := 2 * (timeout + settling); inAll > limit {
			r.expect(false, "%s fell silent at %v with a timeout of %v, and outlived %v of several leaders' work", s.Member, s.Since, s.Timeout, inAll)
		}
	}
}

// gentle reports whether every node was running and in touch throughout.
func (t *trial) gentle(span history.Span) bool {
	return !slices.ContainsFunc(t.Faults, func(f history.Fault) bool { return !f.Gentle && f.Overlap(span) >= 0 })
}

// spared excuses a death only if the member was cut off, or the test kept it from beating.
func spared(t *trial, r *Result) {
	for _, l := range t.Leases {
		if !l.Steady {
			continue
		}
		ended, over := t.ends[holding{name: l.Member, number: l.Epoch}]
		unheard := history.Span{From: l.Until - l.Timeout, Until: ended.seen}
		cutOff := slices.ContainsFunc(t.Faults, func(f history.Fault) bool { return f.CutsMembers && f.Overlap(unheard) >= 0 })
		r.expect(!over || cutOff || t.Stalled(unheard) > l.Timeout/2,
			"%s kept trying, but lost epoch %d at revision %d after %v unheard", l.Member, l.Epoch, ended.revision, unheard)
	}
}
