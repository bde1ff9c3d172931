package client

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Query asks where to send a request. Each field that is set narrows the answer.
type Query struct {
	// Group admits only its members, Key only members that serve it, and Role only its primary.
	Group, Key, Role string
	// Standbys also admits the role's other candidates, after the primary and in order of lag.
	Standbys bool
	// Position, if set, admits only members that report it, and are within MaxLag of the highest
	// value that any member in question has reported, the dead included.
	Position string
	MaxLag   int64
}

// A Routing is the answer to a Query.
type Routing struct {
	// Members can take the request, best first: the primary, then by lag, then by id.
	Members []*pb.Member
	// Suspect is set when none was alive, so that Members holds suspect ones.
	Suspect bool
	// Passed holds every other member in question.
	Passed []Passed
}

// Passed says why a member was passed over.
type Passed struct {
	Member *pb.Member
	Reason string
}

// maxReasons is how many members an error names.
const maxReasons = 5

// Explain says in one line why members were passed over.
func (r Routing) Explain() string {
	if len(r.Passed) == 0 {
		return "no member was passed over"
	}
	var words []string
	for _, p := range r.Passed[:min(len(r.Passed), maxReasons)] {
		words = append(words, fmt.Sprintf("%q %s", p.Member.Id, p.Reason))
	}
	if more := len(r.Passed) - maxReasons; more > 0 {
		words = append(words, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(words, "; ")
}

// Route answers a query from one state. It is a pure function.
func Route(state *membership.State, query Query) Routing {
	j := judge{Query: query, state: state, highest: math.MinInt64}
	if query.Role != "" {
		j.role = state.Role(query.Role)
	}
	members := j.inQuestion()
	j.measure = cmp.Or(query.Position, j.role.GetPosition())
	if j.measure != "" && j.measure == j.role.GetPosition() {
		j.highest = j.role.HighestPosition
	}
	for _, m := range members {
		if at, reported := m.Positions[j.measure]; reported {
			j.highest = max(j.highest, at)
		}
	}
	if j.role != nil || j.measure != "" {
		slices.SortFunc(members, func(a, b *pb.Member) int {
			return cmp.Or(cmp.Compare(j.rank(a), j.rank(b)), cmp.Compare(j.lag(a), j.lag(b)), cmp.Compare(a.Id, b.Id))
		})
	}
	var routing Routing
	var suspects []*pb.Member
	for _, m := range members {
		switch reason := j.objection(m); {
		case reason != "":
			routing.Passed = append(routing.Passed, Passed{m, reason})
		case m.State == pb.MemberState_MEMBER_STATE_SUSPECT:
			suspects = append(suspects, m)
		default:
			routing.Members = append(routing.Members, m)
		}
	}
	if len(routing.Members) == 0 {
		routing.Members, routing.Suspect = suspects, len(suspects) > 0
		return routing
	}
	for _, m := range suspects {
		routing.Passed = append(routing.Passed, Passed{m, "is suspect"})
	}
	return routing
}

// A judge weighs members for one query.
type judge struct {
	Query
	state *membership.State
	role  *pb.Role
	// measure is the position by which members are ordered, and highest its highest value.
	measure string
	highest int64
}

// inQuestion lists the members that the query is about, whatever their state.
func (j *judge) inQuestion() (members []*pb.Member) {
	add := func(id string) {
		if m := j.state.Member(id); m != nil && (j.Group == "" || m.Group == j.Group) {
			members = append(members, m)
		}
	}
	switch {
	case j.Key != "":
		for it := range j.state.Items(j.Key, Item{}) {
			if it.Key != j.Key {
				break
			}
			add(it.MemberID)
		}
	case j.Role != "":
		for _, c := range j.role.GetCandidates() {
			add(c.MemberId)
		}
	default:
		members = slices.Collect(j.state.Members(j.Group, ""))
	}
	return members
}

func (j *judge) rank(m *pb.Member) int {
	if m.Id == j.role.GetPrimary() {
		return 0
	}
	return 1
}

// lag is unsigned, because the distance between two positions may not fit an int64.
func (j *judge) lag(m *pb.Member) uint64 {
	if at, reported := m.Positions[j.measure]; reported {
		return uint64(j.highest) - uint64(at)
	}
	return math.MaxUint64
}

// objection returns what rules the member out, suspicion aside.
func (j *judge) objection(m *pb.Member) string {
	_, reported := m.Positions[j.Position]
	switch {
	case m.State == pb.MemberState_MEMBER_STATE_LEFT:
		return "has left"
	case !membership.Live(m):
		return "is " + membership.StateName(m.State)
	case m.Evicted:
		return "is evicted"
	case m.Draining:
		return "is draining"
	case !m.Ready:
		return "is not ready"
	case j.Key != "" && m.ItemsDormant:
		return "has not restored its items"
	case j.Role != "" && membership.Candidacy(j.role, m.Id) == nil:
		return "is not a candidate for the role"
	case j.Role != "" && !j.Standbys && m.Id != j.role.Primary:
		return "is a standby"
	case j.Position != "" && !reported:
		return fmt.Sprintf("has not reported the position %q", j.Position)
	case j.Position != "" && j.lag(m) > uint64(max(0, j.MaxLag)):
		return fmt.Sprintf("lags by %d, and the limit is %d", j.lag(m), max(0, j.MaxLag))
	}
	return ""
}
