// Package check judges a history against Rollcall's guarantees.
//
// The readers of the feed, taken together, give one sequence of changes, and the model turns it into
// the record at each revision. Most checks compare what somebody was told with that. Linearizability
// is also checked from calls and answers alone.
//
// Checks of safety have no tolerance, and hold for any part of a run. Checks of timeliness count
// only time in which the test saw the machine keep up.
package check

import (
	"fmt"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

// maxViolations is how many one check reports.
const maxViolations = 10

// A Result is one check's.
type Result struct {
	Name, Claim string
	// Judged counts the things that the check looked at.
	Judged     int
	Violations []string
}

func (r *Result) expect(holds bool, format string, args ...any) {
	if r.Judged++; !holds && len(r.Violations) < maxViolations {
		r.Violations = append(r.Violations, fmt.Sprintf(format, args...))
	}
}

// A Verdict is the outcome of all checks.
type Verdict struct {
	Results []Result
	// Picture is porcupine's page for a register that is not linearizable, or else for the one with
	// the most unknown outcomes.
	Picture string
}

// Failed returns the names of the checks that found violations.
func (v *Verdict) Failed() (names []string) {
	for _, r := range v.Results {
		if len(r.Violations) > 0 {
			names = append(names, r.Name)
		}
	}
	return names
}

// A trial is what the checks share.
type trial struct {
	*history.History
	*timeline
	verdict *Verdict
	// patience bounds the search for linearizations.
	patience time.Duration
}

var checks = []struct {
	name, claim string
	run         func(*trial, *Result)
	// atEnd checks need the whole run.
	atEnd bool
}{
	{"linearizable", "every register is linearizable, with writes of unknown outcome", linearizable, false},
	{"order", "no answer names a revision below one that was answered before it was asked", order, false},
	{"reads", "every read shows the record at its revision", reads, false},
	{"writes", "an acknowledged write is in the record once, an unknown one at most once, and a refused one never", writes, false},
	{"one-feed", "all readers get the same changes in order, none missing or repeated", oneFeed, false},
	{"views", "every view shows the record at its revision, and never goes back", views, false},
	{"one-holder", "leases of an id, and tenures of a role, never overlap", oneHolder, false},
	{"rising", "epochs and tokens rise, and only a live candidate is primary", rising, false},
	{"not-early", "no epoch or grant ends before its holder's lease", notEarly, false},
	{"not-late", "under a working leader a silent member is dead in time", notLate, false},
	{"spared", "a member that keeps trying keeps its epoch", spared, false},
	{"one-leader", "there is one cluster, and one leader a term", oneLeader, false},
	{"new-history", "a restore or a recovery loses only what it said, ends every epoch and grant, and goes on above them", newHistory, false},
	{"replicas", "the voters' disks end byte-equal, and hold every acknowledged write", replicas, true},
	{"recovery", "service returns after faults, and no node crashes", recovery, false},
	{"vigour", "enough operations succeeded, every fault fired, and the feed was seen", vigour, true},
}

// All runs the checks. On the history of a run that is still going on, it leaves out those that need the end.
func All(h *history.History, patience time.Duration) *Verdict {
	t := &trial{History: h, timeline: newTimeline(h), verdict: &Verdict{}, patience: patience}
	for _, c := range checks {
		if h.Length > 0 || !c.atEnd {
			result := Result{Name: c.name, Claim: c.claim}
			c.run(t, &result)
			t.verdict.Results = append(t.verdict.Results, result)
		}
	}
	return t.verdict
}

// succeeded returns the acknowledged operations of the kinds, in the order of their calls.
func (t *trial) succeeded(kinds ...history.Kind) (ops []history.Op) {
	for _, op := range t.Ops {
		for _, kind := range kinds {
			if op.Kind == kind && op.Outcome == history.OK {
				ops = append(ops, op)
			}
		}
	}
	return ops
}

func groupBy[T any, K comparable](list []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, entry := range list {
		groups[key(entry)] = append(groups[key(entry)], entry)
	}
	return groups
}
