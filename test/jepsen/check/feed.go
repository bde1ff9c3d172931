package check

import (
	"github.com/rollcall/rollcall/test/jepsen/history"
)

func oneFeed(t *trial, r *Result) {
	for _, c := range t.Changes {
		first := t.changes[c.Step.Revision]
		r.expect(c.Step == first.Step, "revision %d is {%v} to %s, but {%v} to %s", c.Step.Revision, first.Step, first.Reader, c.Step, c.Reader)
	}
	for reader, pages := range groupBy(t.Pages, func(p history.Page) string { return p.Reader }) {
		// whole is the last revision at which the reader had a whole state.
		var at, whole uint64
		for _, page := range pages {
			if page.Reset {
				at = page.Revision
			}
			for _, revision := range page.Changes {
				r.expect(revision == at+1, "%s got revision %d after %d", reader, revision, at)
				at = revision
			}
			r.expect(page.Revision == at, "%s was moved from revision %d to %d with no change", reader, at, page.Revision)
			if at = page.Revision; !page.Partial {
				r.expect(at >= whole, "%s was taken back from revision %d to %d", reader, whole, at)
				whole = at
			}
		}
	}
	atRevision(t.timeline, t.Resets, func(reset history.Reset) uint64 { return reset.Record.Revision }, func(reset history.Reset, m moment) {
		r.expect(reset.Record.Digest("") == m.Digest(""), "%s was reset to a state that revision %d never had", reset.Reader, m.Revision)
	})
}

func views(t *trial, r *Result) {
	latest := map[string]uint64{}
	for _, v := range t.Views {
		r.expect(v.Revision >= latest[v.Reader], "%s went back from revision %d to %d", v.Reader, latest[v.Reader], v.Revision)
		latest[v.Reader] = v.Revision
	}
	atRevision(t.timeline, t.Views, func(v history.View) uint64 { return v.Revision }, func(v history.View, m moment) {
		r.expect(v.Digest == m.Digest(v.Group), "%s shows a state that revision %d never had", v.Reader, v.Revision)
	})
}
