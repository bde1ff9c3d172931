package check

import (
	"cmp"
	"slices"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

// order ties the registers together: linearizability of the whole record, as revisions show it.
func order(t *trial, r *Result) {
	called := slices.DeleteFunc(slices.Clone(t.Ops), func(op history.Op) bool {
		return op.Outcome != history.OK || op.Revision == 0 || op.Kind == history.Resend
	})
	answered := slices.Clone(called)
	slices.SortFunc(called, func(a, b history.Op) int { return cmp.Compare(a.From, b.From) })
	slices.SortFunc(answered, func(a, b history.Op) int { return cmp.Compare(a.Until, b.Until) })
	var latest history.Op
	for _, op := range called {
		for ; len(answered) > 0 && answered[0].Until < op.From; answered = answered[1:] {
			if answered[0].Revision > latest.Revision {
				latest = answered[0]
			}
		}
		r.expect(op.Revision >= latest.Revision, "%v came after %v", op, latest)
	}
}

func reads(t *trial, r *Result) {
	atRevision(t.timeline, t.succeeded(history.ReadItem, history.ReadRoll), revisionOf, func(op history.Op, m moment) {
		want := m.Items[op.Member][op.Key]
		if op.Kind == history.ReadRoll {
			want = m.Roll(op.Key)
		}
		r.expect(op.Value == want, "%v, but the record has %q", op, want)
	})
	for _, op := range t.succeeded(history.ReadToken) {
		ended, over := t.ends[holding{op.Key, op.Token, true}]
		r.expect(!over || ended.seen >= op.From, "%v was told of token %d, whose end a reader had seen at %v", op, op.Token, ended.seen)
	}
}

func writes(t *trial, r *Result) {
	// stored holds the revisions at which each value was written.
	stored, data := map[string][]uint64{}, map[string]string{}
	for m := range t.moments {
		for _, it := range m.change.GetItems().GetPut() {
			stored[it.Value] = append(stored[it.Value], m.Revision)
		}
		for _, d := range m.change.GetRoleData() {
			if d.Data != data[d.Role] || len(m.Roles[d.Role].Candidates) == 0 { // A campaign repeats a role's data.
				stored[d.Data] = append(stored[d.Data], m.Revision)
			}
			data[d.Role] = d.Data
		}
		if m.change == nil {
			for name, role := range m.Roles {
				data[name] = role.Data
			}
		}
	}
	for _, op := range t.Ops {
		if op.Kind == history.Write || op.Kind == history.Announce || op.Kind == history.TokenWrite {
			at := stored[op.Value]
			r.expect(len(at) == 0 || len(at) == 1 && op.Outcome != history.Failed, "%v was applied at revisions %v", op, at)
		}
	}
	acknowledged := t.succeeded(history.Write, history.Announce, history.Resend, history.Register)
	atRevision(t.timeline, acknowledged, func(op history.Op) uint64 { return cmp.Or(op.Revision, op.Epoch) }, func(op history.Op, m moment) {
		switch {
		case m.change == nil:
		case op.Kind == history.Register:
			r.expect(m.Members[op.Member].Epoch == op.Epoch, "%s was given epoch %d at %v, but the record does not have it", op.Member, op.Epoch, op.Span)
		default:
			r.expect(slices.Contains(stored[op.Value], op.Revision), "%v is not in the record at that revision", op)
		}
	})
	// The Go client does not tell the revision of a write with a token.
	storedAt := func(op history.Op) uint64 { return append(stored[op.Value], 0)[0] }
	atRevision(t.timeline, t.Ops, storedAt, func(op history.Op, m moment) {
		if op.Kind == history.TokenWrite && m.change != nil {
			r.expect(m.Roles[op.Key].Token == op.Token, "%v was applied at revision %d with token %d, which was stale", op, m.Revision, op.Token)
		}
	})
}

func replicas(t *trial, r *Result) {
	r.expect(len(t.Replicas) > 0, "no replica could be read")
	var last history.Op
	for _, op := range t.Ops {
		if op.Outcome == history.OK && op.Revision > last.Revision {
			last = op
		}
	}
	for _, replica := range t.Replicas {
		first := t.Replicas[0]
		r.expect(replica.Bytes == first.Bytes, "nodes %d and %d differ, at revisions %d and %d", first.Node, replica.Node, first.Revision, replica.Revision)
		r.expect(replica.Revision >= last.Revision, "node %d ends at revision %d, without %v", replica.Node, replica.Revision, last)
	}
	compared := 0
	atRevision(t.timeline, t.Replicas, func(replica history.Replica) uint64 { return replica.Revision }, func(replica history.Replica, m moment) {
		compared++
		r.expect(replica.Digest == m.Digest(""), "node %d's disk does not hold what the feed told of revision %d", replica.Node, m.Revision)
	})
	r.expect(compared == len(t.Replicas), "no reader saw the revision at which a replica ends")
}
