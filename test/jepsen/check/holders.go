package check

import (
	"cmp"
	"slices"

	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

// A claim is a time in which a process acted on an epoch or a grant.
type claim struct {
	holding
	history.Span
}

func (t *trial) claims() (claims []claim) {
	for _, l := range t.Leases {
		claims = append(claims, claim{holding{name: l.Member, number: l.Epoch}, l.Span})
	}
	for _, tenure := range t.Tenures {
		claims = append(claims, claim{holding{tenure.Role, tenure.Token, true}, tenure.Span})
	}
	// A lease that had run out when it was acknowledged was never acted on.
	return slices.DeleteFunc(claims, func(c claim) bool { return c.Until < c.From })
}

// oneHolder needs no feed: in order of epoch or token, each claim must end before the next begins.
func oneHolder(t *trial, r *Result) {
	for _, claims := range groupBy(t.claims(), func(c claim) holding { return holding{name: c.name, role: c.role} }) {
		slices.SortFunc(claims, func(a, b claim) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.From, b.From)) })
		longest := claims[0]
		for _, c := range claims {
			r.expect(c.number == longest.number || longest.Until <= c.From,
				"%s was held under %d during %v, and under %d during %v", c.name, longest.number, longest.Span, c.number, c.Span)
			if c.Until > longest.Until {
				longest = c
			}
		}
	}
	holders := map[holding]string{}
	for _, tenure := range t.Tenures {
		grant := holding{tenure.Role, tenure.Token, true}
		holders[grant] = cmp.Or(holders[grant], tenure.Member)
		r.expect(holders[grant] == tenure.Member, "token %d of %s was held by both %s and %s", tenure.Token, tenure.Role, holders[grant], tenure.Member)
		r.expect(!tenure.Fenced, "%s went on as primary of %s with token %d after the resource had seen a later one", tenure.Member, tenure.Role, tenure.Token)
	}
}

func notEarly(t *trial, r *Result) {
	for _, c := range t.claims() {
		if ended, over := t.ends[c.holding]; over && t.era(ended.revision) == t.era(c.number) { // A new history ends all at once, and then waits.
			r.expect(c.Until <= ended.seen, "%s was held under %d during %v, but a reader saw revision %d end that at %v", c.name, c.number, c.Span, ended.revision, ended.seen)
		}
	}
}

func rising(t *trial, r *Result) {
	members, roles := map[string]model.Member{}, map[string]model.Role{}
	for m := range t.moments {
		// A new epoch or token is its revision, which a gap may hide.
		fresh := func(number, old uint64) bool {
			return number > old && (number == m.Revision || m.change == nil && number < m.Revision)
		}
		for id, member := range m.Members {
			switch old := members[id]; {
			case member == old:
			case !member.Live() && t.era(member.Epoch) < t.era(m.Revision):
				member.Epoch = max(member.Epoch, old.Epoch) // The next must be above a lost one too.
			case member.Epoch == old.Epoch:
				r.expect(old.Live() || !member.Live(), "revision %d revives epoch %d of %s", m.Revision, old.Epoch, id)
			default:
				r.expect(fresh(member.Epoch, old.Epoch), "revision %d takes %s from epoch %d to %d", m.Revision, id, old.Epoch, member.Epoch)
				r.expect(!old.Live() || m.change == nil, "revision %d gives away the id %s while epoch %d runs", m.Revision, id, old.Epoch)
			}
			members[id] = member
		}
		for name, role := range m.Roles {
			if role.Primary == "" {
				continue
			}
			if old := roles[name]; role.Token != old.Token || role.Primary != old.Primary {
				r.expect(fresh(role.Token, old.Token), "revision %d takes %s from token %d to %d", m.Revision, name, old.Token, role.Token)
			}
			if !m.Members[role.Primary].Live() || !slices.Contains(role.Candidates, role.Primary) {
				r.expect(false, "at revision %d the primary of %s is %s, which is no live candidate", m.Revision, name, role.Primary)
			}
			roles[name] = role
		}
	}
}
