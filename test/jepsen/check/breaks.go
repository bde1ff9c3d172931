package check

import (
	"maps"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

// era counts the restores and recoveries before a revision, an epoch or a token.
func (t *trial) era(revision uint64) (era int) {
	for _, b := range t.Breaks {
		if revision >= b.Record.Revision {
			era++
		}
	}
	return era
}

// rollbacks returns, for the register that an operation uses, what each new history wrote to it.
// No item is used on both sides of one.
func (t *trial) rollbacks(op history.Op) (writes []history.Op) {
	for _, b := range t.Breaks {
		if op.Kind != history.Announce && op.Kind != history.ReadItem {
			writes = append(writes, history.Op{Span: b.Span, Process: "new history", Kind: history.Write, Key: op.Key, Value: b.Record.Roles[op.Key].Data, Outcome: history.OK})
		}
	}
	return writes
}

// newHistory compares the beginning of each new history with what the operator was told.
func newHistory(t *trial, r *Result) {
	for _, b := range t.Breaks {
		for _, op := range t.Ops {
			number := max(op.Revision, op.Epoch, op.Token)
			switch {
			case op.Outcome != history.OK || number == 0:
			case op.Until < b.Promised && t.era(number) == t.era(b.Kept):
				r.expect(number <= b.Kept, "%v was lost, since only revision %d was kept", op, b.Kept)
			case op.Until < b.From:
				r.expect(number < b.Record.Revision, "%v is not below the new history's first revision, %d", op, b.Record.Revision)
			case op.From > b.Until:
				r.expect(number >= b.Record.Revision && (op.Epoch == 0 || op.Epoch > b.Record.Revision), "%v names %d, from before the new history's %d", op, number, b.Record.Revision)
			}
		}
		for id, member := range b.Record.Members {
			r.expect(!member.Live(), "epoch %d of %s goes on in the new history", member.Epoch, id)
		}
		for name, role := range b.Record.Roles {
			r.expect(role.Primary == "", "%s is still primary of %s in the new history", role.Primary, name)
		}
	}
	atRevision(t.timeline, t.Breaks, func(b history.Break) uint64 { return b.Kept }, func(b history.Break, m moment) {
		for name, role := range m.Roles {
			r.expect(b.Record.Roles[name].Data == role.Data, "%s had the data %q at revision %d, which was kept, and now has %q", name, role.Data, b.Kept, b.Record.Roles[name].Data)
		}
		for id, member := range m.Members {
			r.expect(b.Record.Members[id].Epoch == member.Epoch && maps.Equal(b.Record.Items[id], m.Items[id]), "%s is not as it was at revision %d, which was kept", id, b.Kept)
		}
	})
}
