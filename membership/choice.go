package membership

import (
	"cmp"
	"fmt"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Why a role is vacant.
const (
	reasonNoCandidate   = "vacant: it has no candidate"
	reasonNoneRoutable  = "vacant: no candidate is alive and ready, and neither draining nor evicted"
	reasonAwaitingBeats = "vacant: waiting for the candidates to report their positions"
)

// best returns the routable, eligible candidate that should have the role, or nil. A handover's
// target comes first and its source last; then highest priority, fewest roles held, longest waiting.
func (s *State) best(role *pb.Role, eligible func(*pb.Candidate) bool) *pb.Member {
	var best memberRecord
	var bestFavour, bestPriority int32
	for _, c := range role.Candidates {
		record, _ := s.members.Get(c.MemberId)
		if !Routable(record.member) || !eligible(c) {
			continue
		}
		var favour int32
		switch c.MemberId {
		case role.Handover.GetTo():
			favour = 1
		case role.Handover.GetFrom():
			favour = -1
		}
		if best.member == nil ||
			cmp.Or(cmp.Compare(favour, bestFavour), cmp.Compare(c.Priority, bestPriority), cmp.Compare(best.rolesHeld, record.rolesHeld)) > 0 {
			best, bestFavour, bestPriority = record, favour, c.Priority
		}
	}
	return best.member
}

type outcome struct {
	winner  *pb.Member
	highest int64
	reason  string
}

// judge decides a vacant role by the positions that its candidates reported after the vacancy.
// Older positions may raise the bar, but win nothing.
func (s *State) judge(role *pb.Role, reported map[string]int64) outcome {
	highest := role.HighestPosition
	for _, c := range role.Candidates {
		position, fresh := reported[c.MemberId]
		if !fresh {
			position = s.Member(c.MemberId).GetPositions()[role.Position]
		}
		highest = max(highest, position)
	}
	var nearest *pb.Candidate
	winner := s.best(role, func(c *pb.Candidate) bool {
		position, fresh := reported[c.MemberId]
		if fresh && (nearest == nil || position > reported[nearest.MemberId]) {
			nearest = c
		}
		return fresh && position >= highest-c.MaxLag
	})
	switch {
	case winner != nil:
		return outcome{winner, highest, fmt.Sprintf("its %s is %d, and the highest known is %d", role.Position, reported[winner.Id], highest)}
	case nearest != nil:
		return outcome{nil, highest, fmt.Sprintf("vacant: the highest known %s is %d, and the nearest routable candidate, %s, is at %d with a maximum lag of %d",
			role.Position, highest, nearest.MemberId, reported[nearest.MemberId], nearest.MaxLag)}
	default:
		return outcome{nil, highest, fmt.Sprintf("vacant: no routable candidate has reported its %s", role.Position)}
	}
}

// maxRebalancePasses bounds the planning; each pass only improves on the last.
const maxRebalancePasses = 16

// PlanRebalance returns handovers that even out how many of the roles with the prefix each member
// holds. No role moves to a candidate of lower priority than its primary.
func (s *State) PlanRebalance(prefix string) (moves []*pb.HandoverRoleRequest) {
	type seat struct {
		role   *pb.Role
		holder string
	}
	var seats []seat
	load := map[string]int{}
	s.scanRoles(Filter{Prefix: prefix}, "", func(r roleRecord) bool {
		load[cmp.Or(r.role.Handover.GetTo(), r.role.Primary)]++
		if r.role.Primary != "" && r.role.Handover == nil {
			seats = append(seats, seat{r.role, r.role.Primary})
		}
		return true
	})
	for pass, moved := 0, true; moved && pass < maxRebalancePasses; pass++ {
		moved = false
		for i := range seats {
			from, to := seats[i].holder, seats[i].holder
			floor := Candidacy(seats[i].role, seats[i].role.Primary).GetPriority()
			for _, c := range seats[i].role.Candidates {
				if load[c.MemberId] < load[to] && c.Priority >= floor && Routable(s.Member(c.MemberId)) {
					to = c.MemberId
				}
			}
			if load[from] > load[to]+1 {
				load[from], load[to], seats[i].holder, moved = load[from]-1, load[to]+1, to, true
			}
		}
	}
	for _, seat := range seats {
		if seat.holder != seat.role.Primary {
			moves = append(moves, &pb.HandoverRoleRequest{Role: seat.role.Name, To: seat.holder})
		}
	}
	return moves
}
