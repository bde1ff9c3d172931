package check

import (
	"cmp"
	"fmt"
	"time"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

const (
	// RecoveryTime is how long the cluster has to be whole again, stalls of the test aside.
	RecoveryTime = 30 * time.Second

	// A run proves little unless minRate operations a second succeed, some of every kind among them,
	// and readers see minSeenPercent of the revisions.
	minRate        = 20
	minSeenPercent = 90
)

func oneLeader(t *trial, r *Result) {
	leaders := map[history.Leader]int32{}
	named := func(l history.Leader) {
		term := history.Leader{Era: l.Era, Term: l.Term}
		leaders[term] = cmp.Or(leaders[term], l.Leader)
		r.expect(leaders[term] == l.Leader, "nodes %d and %d both led term %d", leaders[term], l.Leader, l.Term)
	}
	for _, l := range t.Leaders {
		named(l)
		r.expect(l.Cluster == t.Leaders[0].Cluster, "node %d is in cluster %s, not %s", l.Node, l.Cluster, t.Leaders[0].Cluster)
	}
	for _, c := range t.Changes {
		for _, e := range c.Step.Events {
			if e.Kind == pb.EventKind_EVENT_KIND_LEADER {
				l := history.Leader{Era: t.era(c.Step.Revision)}
				_, err := fmt.Sscanf(e.Reason, "node %d leads term %d", &l.Leader, &l.Term)
				r.expect(err == nil, "the event %q names no leader", e.Reason)
				named(l)
			}
		}
	}
}

func recovery(t *trial, r *Result) {
	for _, trouble := range t.Troubles {
		r.expect(false, "%s", trouble)
	}
	for _, back := range t.Recoveries {
		r.expect(back.Problem == "" && back.Until-back.From-t.Stalled(back.Span) <= RecoveryTime, "service did not return during %v: %s", back.Span, back.Problem)
	}
}

func vigour(t *trial, r *Result) {
	total := 0
	for _, kind := range t.Expected {
		count := len(t.succeeded(kind))
		r.expect(count > 0, "no operation of the kind %s succeeded", kind)
		total += count
	}
	running := t.Length - t.Stalled(history.Span{Until: t.Length})
	r.expect(float64(total) >= minRate*running.Seconds(), "only %d operations succeeded in %v", total, t.Length)
	for _, f := range t.Faults {
		r.expect(f.Fired, "the fault %s at %v did not fire: %s", f.Name, f.Span, f.Detail)
	}
	var known, missed, previous uint64
	for m := range t.moments {
		if known > 0 && t.era(previous) == t.era(m.Revision) {
			missed += m.Revision - previous - 1
		}
		known, previous = known+1, m.Revision
	}
	r.expect(known > 0 && known*100 >= (known+missed)*minSeenPercent, "readers saw %d revisions and missed %d", known, missed)
}
