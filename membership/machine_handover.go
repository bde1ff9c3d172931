package membership

import (
	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// askForRoles asks a draining or evicted member to give up its roles, and takes back the requests
// that draining caused once that is over.
func (m *Machine) askForRoles(member *pb.Member) {
	leaving := member.Draining || member.Evicted
	for role := range m.candidacies(member.Id) {
		switch {
		case role.Primary != member.Id:
		case leaving && role.Handover == nil:
			m.ask(role, &pb.Handover{ForDrain: true}, "its primary is asked to stop, because it is draining or evicted")
		case !leaving && role.Handover.GetForDrain():
			role = CopyRole(role)
			role.Handover, role.Reason = nil, "kept: its primary is no longer draining"
			m.setRole(role)
		}
	}
}

// ask records a request that the primary stop. It stays the primary until it resigns or is dead.
func (m *Machine) ask(role *pb.Role, handover *pb.Handover, why string) {
	role = CopyRole(role)
	handover.From, handover.Since = role.Primary, m.now
	role.Handover, role.Reason = handover, why
	m.event(pb.EventKind_EVENT_KIND_HANDOVER, m.state.Member(role.Primary), role.Name, why)
	m.setRole(role)
}

func (m *Machine) handover(r *pb.HandoverRoleRequest) *fault.Error {
	role, to := m.role(r.GetRole()), m.state.Member(r.GetTo())
	other := func(c *pb.Candidate) bool { return c.MemberId != role.Primary }
	switch {
	case role == nil:
		return NoRole(r.GetRole())
	case r.To != "" && r.To == role.Primary:
		return nil
	case r.To != "" && Candidacy(role, r.To) == nil:
		return fault.Conflict.Errorf("member %q is not a candidate for role %q; it must campaign first", r.To, role.Name)
	case r.To != "" && !Routable(to):
		return fault.Conflict.Errorf("member %q cannot take role %q: it must be alive and ready, and neither draining nor evicted", r.To, role.Name)
	case role.Primary == "" && (!r.Force || r.To == ""):
		return fault.Conflict.Errorf("role %q is vacant (%s); to grant it anyway, name a candidate and force it", role.Name, role.Reason)
	case role.Primary == "":
		role = CopyRole(role)
		role.HighestPosition = to.Positions[role.Position]
		m.grant(role, to, "an operator overrode the limit on lag")
	case m.state.best(role, other) == nil:
		return fault.Conflict.Errorf("role %q has no other routable candidate to hand over to; start one", role.Name)
	case role.Handover == nil || role.Handover.To != r.To || role.Handover.ForDrain:
		m.ask(role, &pb.Handover{To: r.To}, "its primary is asked to stop, by an operator")
	}
	return nil
}

func (m *Machine) rebalance(r *storepb.Rebalance) {
	for _, move := range r.GetMoves() {
		_ = m.handover(move) // A move that the state has overtaken since it was planned is left out.
		m.endStep()
	}
}
