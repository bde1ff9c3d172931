package membership

import (
	"iter"
	"slices"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// role returns a role without its data, or nil.
func (m *Machine) role(name string) *pb.Role {
	record, _ := m.state.roles.Get(name)
	return record.role
}

// candidacies yields, in order of name, the roles that the member stood for when it was called.
func (m *Machine) candidacies(id string) iter.Seq[*pb.Role] {
	return func(yield func(*pb.Role) bool) {
		for _, name := range slices.Collect(m.state.rolesByCandidate.names("", id)) {
			if !yield(m.role(name)) {
				return
			}
		}
	}
}

func (m *Machine) indexVacancy(role *pb.Role) {
	if role.Primary == "" && role.Position != "" && len(role.Candidates) > 0 {
		m.vacancies.Insert(role.Name)
	} else {
		m.vacancies.Delete(role.Name)
	}
}

// setRole stores a role, or removes it if nothing is left to remember.
func (m *Machine) setRole(role *pb.Role) {
	m.indexVacancy(role)
	if old, _ := m.state.roles.Get(role.Name); len(role.Candidates) == 0 && old.data == "" && role.HighestPosition == 0 {
		m.dropRole(role.Name)
		return
	}
	m.putRole(role)
}

func (m *Machine) putRole(role *pb.Role) {
	c := m.step()
	c.Roles = append(c.Roles, role)
	m.state.putRole(role)
}

func (m *Machine) dropRole(name string) {
	c := m.step()
	c.RemovedRoles = append(c.RemovedRoles, name)
	m.state.removeRole(name)
}

// putRoleData needs the role itself to be in the step.
func (m *Machine) putRoleData(name, data string) {
	c, d := m.step(), &pb.RoleData{Role: name, Data: data}
	c.RoleData = append(c.RoleData, d)
	m.state.putRoleData(d)
}

func (m *Machine) campaign(member *pb.Member, r *pb.CampaignRequest) Result {
	old, _ := m.state.roles.Get(r.Role)
	standing := Candidacy(old.role, member.Id)
	if err := m.mayCampaign(member, r, old.role, standing); err != nil {
		return Result{Err: err}
	}
	if standing == nil || standing.Priority != r.Priority || standing.MaxLag != r.MaxLag || old.role.Position != r.Position {
		role := m.newRole(r.Role)
		if old.role != nil {
			role = CopyRole(old.role)
		}
		if role.Position != r.Position {
			role.Position, role.HighestPosition = r.Position, 0
		}
		if !slices.Contains(role.Groups, member.Group) {
			if len(role.Groups) >= maxRoleGroups {
				// The role is removed and put again, so that it leaves the filters of the pruned groups.
				role.Groups = m.standingGroups(role)
				m.dropRole(role.Name)
			}
			role.Groups = append(slices.Clone(role.Groups), member.Group)
		}
		candidate := &pb.Candidate{MemberId: member.Id, Epoch: member.Epoch, Priority: r.Priority, MaxLag: r.MaxLag}
		role.Candidates = slices.Clone(role.Candidates)
		if i := slices.Index(role.Candidates, standing); i >= 0 {
			role.Candidates[i] = candidate
		} else {
			role.Candidates = append(role.Candidates, candidate)
		}
		m.fill(role, "")
		if old.data != "" { // The role may have entered a filter.
			m.putRoleData(role.Name, old.data)
		}
	}
	if role := m.role(r.Role); role.Primary == member.Id {
		return Result{Token: role.Token}
	}
	return Result{}
}

// standingGroups returns those of the role's groups that have a candidate now.
func (m *Machine) standingGroups(role *pb.Role) []string {
	standing := map[string]bool{}
	for _, c := range role.Candidates {
		standing[m.state.Member(c.MemberId).GetGroup()] = true
	}
	return keep(role.Groups, func(group string) bool { return standing[group] })
}

func (m *Machine) newRole(name string) *pb.Role {
	return &pb.Role{Name: name, Reason: reasonNoCandidate, Since: m.now, SinceRevision: m.step().Revision}
}

func (m *Machine) mayCampaign(member *pb.Member, r *pb.CampaignRequest, role *pb.Role, standing *pb.Candidate) *fault.Error {
	others, growth := len(role.GetCandidates()), overheadBytes
	if standing != nil {
		others, growth = others-1, 0
	} else if role == nil {
		growth += overheadBytes + len(r.Role)
	}
	switch {
	case member.Evicted:
		return evicted(member.Id)
	case others > 0 && role.Position != r.Position:
		return fault.Conflict.Errorf("the candidates of role %q are judged by position %q, not %q; name the same position", r.Role, role.Position, r.Position)
	case role.GetHighestPosition() != 0 && role.Position != r.Position:
		return fault.Conflict.Errorf("role %q has reached %d on position %q; name that position, or have an operator remove the role", r.Role, role.HighestPosition, role.Position)
	case others >= MaxCandidates:
		return fault.TooLarge.Errorf("role %q has %d candidates, which is the limit", r.Role, MaxCandidates)
	case len(role.GetGroups()) >= maxRoleGroups && !slices.Contains(role.Groups, member.Group) && len(m.standingGroups(role)) >= maxRoleGroups:
		return fault.TooLarge.Errorf("members of %d groups stand for role %q, which is the limit", maxRoleGroups, r.Role)
	}
	return m.grows(0, 0, growth)
}

func (m *Machine) resign(member *pb.Member, r *pb.ResignRequest) Result {
	role := m.role(r.Role)
	if r.Token != 0 {
		if err := holds(member, role, r.Role, r.Token); err != nil {
			return Result{Err: err}
		}
	}
	if Candidacy(role, member.Id) != nil && (role.Primary == member.Id || !r.StayCandidate) {
		positions := m.command.Positions
		if positions == nil {
			positions = member.Positions
		}
		m.stepDown(role, member, positions, r.StayCandidate, "its primary "+member.Id+" resigned")
	}
	return Result{}
}

func holds(member *pb.Member, role *pb.Role, name string, token uint64) *fault.Error {
	if role.GetPrimary() == member.Id && role.Token == token {
		return nil
	}
	return fault.StaleToken.Errorf("member %q does not hold role %q with token %d; stop acting as its primary", member.Id, name, token)
}

// stepDown ends a member's candidacy or sends it to the back of the line. If it was the primary,
// the role is passed on, for the reason given.
func (m *Machine) stepDown(role *pb.Role, member *pb.Member, positions map[string]int64, stay bool, why string) {
	role = CopyRole(role)
	candidate := Candidacy(role, member.Id)
	role.Candidates = slices.DeleteFunc(slices.Clone(role.Candidates), func(c *pb.Candidate) bool { return c == candidate })
	if stay {
		role.Candidates = append(role.Candidates, candidate)
	} else {
		c := m.step()
		c.Withdrawals = append(c.Withdrawals, &pb.Withdrawal{Role: role.Name, MemberId: member.Id})
	}
	role.HighestPosition = max(role.HighestPosition, positions[role.Position])
	if role.Primary != member.Id {
		m.fill(role, "")
		return
	}
	role.Primary, role.Token, role.Since, role.SinceRevision = "", 0, m.now, m.step().Revision
	if stay {
		role.Handover = &pb.Handover{From: member.Id, To: role.Handover.GetTo(), Since: m.now}
	}
	if m.fill(role, why); role.Primary == "" {
		m.event(pb.EventKind_EVENT_KIND_VACATED, member, role.Name, why)
	}
}

// fill stores a role of the caller's own, after granting it if it is vacant and can be granted now.
// A cause is given when it has just fallen vacant.
func (m *Machine) fill(role *pb.Role, cause string) {
	switch {
	case role.Primary != "":
	case len(role.Candidates) == 0:
		role.Reason, role.Handover = reasonNoCandidate, nil
	case role.Position != "":
		role.Reason = reasonAwaitingBeats
	default:
		if winner := m.state.best(role, func(*pb.Candidate) bool { return true }); winner != nil {
			m.grant(role, winner, cause)
			return
		}
		role.Reason = reasonNoneRoutable
	}
	m.setRole(role)
}

func (m *Machine) grant(role *pb.Role, winner *pb.Member, cause string) {
	revision := m.step().Revision
	role.Primary, role.Token, role.Since, role.SinceRevision, role.Handover = winner.Id, revision, m.now, revision, nil
	if role.Reason = "granted"; cause != "" {
		role.Reason = "granted: " + cause
	}
	m.event(pb.EventKind_EVENT_KIND_GRANTED, winner, role.Name, role.Reason)
	m.setRole(role)
}

func (m *Machine) judgements(batch *storepb.Judgements) {
	for _, j := range batch.GetJudgements() {
		role := m.role(j.Role)
		if !m.vacancies.Contains(j.Role) || role.SinceRevision != j.SinceRevision {
			continue
		}
		outcome := m.state.judge(role, j.Positions)
		role = CopyRole(role)
		if outcome.winner != nil {
			// From here on the winner's history is the role's, so what others had beyond it is void.
			role.HighestPosition = j.Positions[outcome.winner.Id]
			m.grant(role, outcome.winner, outcome.reason)
		} else {
			role.HighestPosition, role.Reason = outcome.highest, outcome.reason
			m.setRole(role)
		}
		m.endStep()
	}
}

func (m *Machine) setRoleData(member *pb.Member, r *pb.SetRoleDataRequest) Result {
	if err := holds(member, m.role(r.Role), r.Role, r.Token); err != nil {
		return Result{Err: err}
	}
	return Result{Err: m.writeRoleData(r.Role, r.Data)}
}

func (m *Machine) overwriteRoleData(r *pb.OverwriteRoleDataRequest) *fault.Error {
	err := m.writeRoleData(r.GetRole(), r.GetData())
	if err == nil {
		m.event(pb.EventKind_EVENT_KIND_ADMIN, nil, r.GetRole(), "an operator overwrote the role's data")
	}
	return err
}

func (m *Machine) writeRoleData(name, data string) *fault.Error {
	old, existed := m.state.roles.Get(name)
	if err := m.grows(0, 0, len(data)-len(old.data)); err != nil {
		return err
	}
	if !existed {
		old.role = m.newRole(name)
	}
	m.putRole(old.role)
	m.putRoleData(name, data)
	return nil
}

func (m *Machine) removeRole(r *pb.RemoveRoleRequest) *fault.Error {
	role := m.role(r.GetRole())
	if role == nil {
		return NoRole(r.GetRole())
	}
	if len(role.Candidates) > 0 {
		return fault.Conflict.Errorf("role %q has %d candidates; it can be removed once they have resigned or left", role.Name, len(role.Candidates))
	}
	m.dropRole(role.Name)
	m.event(pb.EventKind_EVENT_KIND_ADMIN, nil, role.Name, "an operator removed the role")
	return nil
}

// NoRole is the error for a role that the record does not have.
func NoRole(name string) *fault.Error {
	return fault.NotFound.Errorf("there is no role %q: it has no candidates and no data", name)
}
