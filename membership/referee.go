package membership

import (
	"time"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// successorPatience is how long a handover waits for its successor to catch up before the role
	// goes to whoever can have it, the old primary included.
	successorPatience = 2 * time.Second
	// A vacancy that nobody could fill is looked at again every reviewInterval, and its reason is
	// brought up to date every reportInterval.
	reviewInterval = 100 * time.Millisecond
	reportInterval = time.Second
	// maxJudgementBytes bounds one command of judgements.
	maxJudgementBytes = 1 << 20
	// maxRefereeWork bounds the vacancies and candidates that one call looks at, since beats wait for it.
	maxRefereeWork = 4096
)

// A Referee is the leader's judge of vacant roles that have a limit on lag. The zero Referee is
// ready for use.
type Referee struct {
	vacancies map[string]*vacancy
	// next is the name at which the next call goes on.
	next string
}

type vacancy struct {
	revision uint64
	// seen is when this leader first saw the vacancy; only later beats count.
	seen, reviewAt, reportAt time.Duration
}

// Judge returns the judgements that would grant a role, or bring the reason for a vacancy up to date.
// Of many vacancies, each call takes the next few thousand.
func (r *Referee) Judge(now time.Duration, m *Machine, d *Detector) (judgements []*storepb.Judgement) {
	if m.vacancies.Len() == 0 {
		*r = Referee{}
		return nil
	}
	if r.vacancies == nil {
		r.vacancies = map[string]*vacancy{}
	}
	r.forgetFilled(m)
	from, work, bytes := r.next, 0, 0
	r.next = ""
	m.vacancies.Ascend(from, func(name string) bool {
		if work >= maxRefereeWork || bytes >= maxJudgementBytes {
			r.next = name
			return false
		}
		role, v := m.role(name), r.vacancies[name]
		if v == nil || v.revision != role.SinceRevision {
			v = &vacancy{revision: role.SinceRevision, seen: now}
			r.vacancies[name] = v
		}
		if work++; now >= v.reviewAt {
			work += len(role.Candidates)
			if j := v.judge(now, role, m.state, d); j != nil {
				judgements = append(judgements, j)
				bytes += overheadBytes + len(name) + positionBytes(j.Positions)
			}
		}
		return true
	})
	return judgements
}

// forgetFilled drops the vacancies that are over from a sample, which the map's order makes random.
func (r *Referee) forgetFilled(m *Machine) {
	left := maxRefereeWork / 4
	for name := range r.vacancies {
		if !m.vacancies.Contains(name) {
			delete(r.vacancies, name)
		}
		if left--; left == 0 {
			return
		}
	}
}

func (v *vacancy) judge(now time.Duration, role *pb.Role, state *State, d *Detector) *storepb.Judgement {
	reported := map[string]int64{}
	for _, c := range role.Candidates {
		s := d.sessions[c.MemberId]
		switch {
		case s == nil || s.over || s.evicted:
		case !s.unheard && s.heardAt > v.seen:
			if position, ok := s.positions[role.Position]; ok {
				reported[c.MemberId] = position
			}
		case !s.suspect:
			return nil // It may be the one that is furthest ahead.
		}
	}
	v.reviewAt = now + reviewInterval
	o := state.judge(role, reported)
	switch h := role.Handover; {
	case o.winner == nil:
		if now < v.reportAt || o.reason == role.Reason {
			return nil
		}
		v.reportAt = now + reportInterval
	case h != nil && len(role.Candidates) > 1 && now < v.seen+successorPatience && (o.winner.Id == h.From || h.To != "" && o.winner.Id != h.To):
		return nil
	}
	return &storepb.Judgement{Role: role.Name, SinceRevision: role.SinceRevision, Positions: reported}
}
