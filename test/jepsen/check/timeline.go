package check

import (
	"maps"
	"slices"
	"time"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

// A timeline is the one history, as far as readers saw it. It has a gap where all of them were reset.
type timeline struct {
	changes map[uint64]history.Change
	resets  map[uint64]history.Reset
	// revisions lists those that have a change or a reset, in order.
	revisions []uint64
	// ends holds the end of each epoch and grant that is over.
	ends map[holding]end
}

// A holding is an epoch of a member, or a grant of a role.
type holding struct {
	name   string
	number uint64
	role   bool
}

type end struct {
	// revision is exact unless afterGap.
	revision uint64
	afterGap bool
	// seen is a time by which it had surely been decided.
	seen time.Duration
}

// A moment is a revision whose record is known.
type moment struct {
	*model.Record
	seen time.Duration
	// change is nil at the beginning, and after a gap.
	change *pb.Change
}

func newTimeline(h *history.History) *timeline {
	l := &timeline{changes: map[uint64]history.Change{}, resets: map[uint64]history.Reset{}, ends: map[holding]end{}}
	for _, c := range slices.Backward(h.Changes) {
		l.changes[c.Step.Revision] = c
	}
	for _, r := range slices.Backward(h.Resets) {
		l.resets[r.Record.Revision] = r
	}
	l.revisions = slices.AppendSeq(slices.Collect(maps.Keys(l.changes)), maps.Keys(l.resets))
	slices.Sort(l.revisions)
	l.revisions = slices.Compact(l.revisions)
	l.findEnds()
	return l
}

// moments yields the known revisions in order. Each record is valid until the next.
func (l *timeline) moments(yield func(moment) bool) {
	var record *model.Record
	for _, revision := range l.revisions {
		var m moment
		if c, ok := l.changes[revision]; ok && record != nil && record.Revision == revision-1 {
			record.Apply(c.Step.Change)
			m = moment{record, c.Seen, c.Step.Change}
		} else if r, ok := l.resets[revision]; ok {
			record = r.Record.Clone()
			m = moment{record, r.Seen, nil}
		} else {
			continue
		}
		if !yield(m) {
			return
		}
	}
}

func (l *timeline) findEnds() {
	held := map[holding]bool{}
	for m := range l.moments {
		for h := range held {
			if !h.runsIn(m.Record) {
				l.ends[h] = end{m.Revision, m.change == nil, m.seen}
				delete(held, h)
			}
		}
		for id, member := range m.Members {
			if member.Live() {
				held[holding{name: id, number: member.Epoch}] = true
			}
		}
		for name, role := range m.Roles {
			if role.Token != 0 {
				held[holding{name, role.Token, true}] = true
			}
		}
	}
}

func (h holding) runsIn(r *model.Record) bool {
	if h.role {
		return r.Roles[h.name].Token == h.number
	}
	return r.Members[h.name].Epoch == h.number && r.Members[h.name].Live()
}

// atRevision calls visit for each entry whose revision is known, with the record at that revision.
func atRevision[T any](l *timeline, list []T, revision func(T) uint64, visit func(T, moment)) {
	waiting := groupBy(list, revision)
	for m := range l.moments {
		for _, entry := range waiting[m.Revision] {
			visit(entry, m)
		}
	}
}

func revisionOf(op history.Op) uint64 { return op.Revision }
