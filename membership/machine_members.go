package membership

import (
	"bytes"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// setMember stores a new record for a member, and has it take up vacant roles if it now can.
func (m *Machine) setMember(member *pb.Member) {
	c := m.step()
	c.Members = append(c.Members, member)
	if old := m.state.putMember(member); !Routable(old) && Routable(member) {
		for role := range m.candidacies(member.Id) {
			if role.Primary == "" && role.Position == "" {
				m.fill(CopyRole(role), "")
			}
		}
	}
}

func (m *Machine) forget(member *pb.Member) {
	c := m.step()
	c.RemovedMembers = append(c.RemovedMembers, &pb.RemovedMember{Id: member.Id, Group: member.Group})
	m.state.removeMember(member.Id)
	m.ledgers.Delete(member.Id)
}

func (m *Machine) register(registration *storepb.Registration) Result {
	r := registration.GetRequest()
	record, _ := m.state.members.Get(r.GetId())
	old := record.member
	same := old != nil && bytes.Equal(m.editLedger(old.Id).secret[:], m.command.Secret)
	switch {
	case r.GetId() == "":
		return Result{Err: fault.Invalid.Errorf("the id is missing")}
	case m.hold > 0:
		return Result{Err: fault.Restoring.Errorf("the cluster was restored, and grants no id for %v so that the old leases run out; keep trying", m.hold).After(time.Second)}
	case same && old.Evicted:
		return Result{Err: evicted(old.Id)}
	case same && Live(old):
		if old.Address != r.Address || old.Group != r.Group || !maps.Equal(old.Labels, r.Labels) {
			return Result{Err: fault.Conflict.Errorf("member %q is registered with another address, group or labels; leave, then register again", old.Id)}
		}
		return Result{Member: old}
	case Live(old):
		return Result{Err: fault.IDInUse.Errorf("id %q is held by another process, at address %q, which is %s in epoch %d; choose another id, or stop that process",
			old.Id, old.Address, StateName(old.State), old.Epoch).After(old.SessionTimeout.AsDuration())}
	}

	member := &pb.Member{
		Id: r.Id, Address: r.Address, Group: r.Group, Labels: r.Labels, Ready: !r.NotReady,
		State: pb.MemberState_MEMBER_STATE_ALIVE, Reason: "registered", LastHeard: m.now, StateSince: m.now,
		SessionTimeout: r.SessionTimeout, HeartbeatInterval: r.HeartbeatInterval,
	}
	members, size := 1, memberBytes(member)
	if old != nil {
		members, size = 0, size-memberBytes(old)
	}
	if err := m.grows(members, 0, size); err != nil {
		return Result{Err: err}
	}
	if old != nil && old.Group != member.Group {
		m.forget(old)
		record = memberRecord{}
	}
	member.Epoch, member.ItemsDormant = m.step().Revision, record.itemCount() > 0
	l := &ledger{intervalNamed: registration.IntervalNamed, generation: m.generation}
	copy(l.secret[:], m.command.Secret)
	m.ledgers.Set(r.Id, l)
	m.setMember(member)
	m.event(pb.EventKind_EVENT_KIND_REGISTERED, member, "", member.Reason)
	return Result{Member: member}
}

func (m *Machine) setReady(member *pb.Member, r *pb.SetReadyRequest) Result {
	ready := r.Ready == nil || *r.Ready
	if member.Ready != ready {
		member = copyMember(member)
		member.Ready = ready
		if ready {
			m.event(pb.EventKind_EVENT_KIND_READY, member, "", "it said that it is ready")
		} else {
			m.event(pb.EventKind_EVENT_KIND_UNREADY, member, "", "it said that it is not ready")
		}
		m.setMember(member)
	}
	return Result{}
}

func (m *Machine) drainSelf(member *pb.Member, r *pb.DrainRequest) Result {
	m.drain(member, !r.Undrain, "at its own request")
	return Result{}
}

func (m *Machine) drainMember(r *pb.DrainMemberRequest) *fault.Error {
	member, err := m.state.LiveMember(r.GetId())
	if err == nil {
		m.drain(member, !r.Undrain, "at an operator's request")
	}
	return err
}

// LiveMember returns a member that an operator can act on, or says why there is none.
func (s *State) LiveMember(id string) (*pb.Member, *fault.Error) {
	member := s.Member(id)
	switch {
	case member == nil:
		return nil, NoMember(id)
	case !Live(member):
		return nil, fault.Conflict.Errorf("member %q is already %s: %s", id, StateName(member.State), member.Reason)
	}
	return member, nil
}

// NoMember is the error for an id that the record does not have.
func NoMember(id string) *fault.Error {
	return fault.NotFound.Errorf("there is no member %q: it never registered, or has been forgotten", id)
}

func (m *Machine) drain(member *pb.Member, draining bool, why string) {
	if member.Draining == draining {
		return
	}
	member = copyMember(member)
	member.Draining = draining
	if draining {
		m.event(pb.EventKind_EVENT_KIND_DRAINING, member, "", why)
	} else {
		m.event(pb.EventKind_EVENT_KIND_UNDRAINED, member, "", why)
	}
	m.setMember(member)
	m.askForRoles(member)
}

func (m *Machine) evict(r *pb.EvictMemberRequest) *fault.Error {
	member, err := m.state.LiveMember(r.GetId())
	switch {
	case err != nil:
		return err
	case member.Epoch != r.Epoch:
		return fault.StaleEpoch.Errorf("member %q is in epoch %d, not %d; it has registered again since", member.Id, member.Epoch, r.Epoch)
	case member.Evicted:
		return nil
	}
	member = copyMember(member)
	member.Evicted, member.Reason = true, "evicted by an operator; dead once its lease has run out"
	m.event(pb.EventKind_EVENT_KIND_EVICTED, member, "", member.Reason)
	m.setMember(member)
	m.askForRoles(member)
	return nil
}

func (m *Machine) leave(member *pb.Member, _ *pb.LeaveRequest) Result {
	member = m.enter(member, pb.MemberState_MEMBER_STATE_LEFT, "it left")
	member.LastHeard = m.now
	m.endEpoch(member, pb.EventKind_EVENT_KIND_LEFT, m.command.Positions)
	return Result{}
}

// enter returns a copy of the member in another state.
func (m *Machine) enter(member *pb.Member, state pb.MemberState, reason string) *pb.Member {
	member = copyMember(member)
	member.State, member.Reason, member.StateSince = state, reason, m.now
	return member
}

// endEpoch stores a dead or departed member's record, and in the same step passes its roles on.
func (m *Machine) endEpoch(member *pb.Member, kind pb.EventKind, positions map[string]int64) {
	if positions != nil {
		member.Positions = positions
	}
	m.event(kind, member, "", member.Reason)
	m.setMember(member)
	l := m.editLedger(member.Id)
	l.silent, l.since = false, m.contact
	why := "its primary " + member.Id + " is dead"
	if kind == pb.EventKind_EVENT_KIND_LEFT {
		why = "its primary " + member.Id + " left"
	}
	for role := range m.candidacies(member.Id) {
		m.stepDown(role, member, member.Positions, false, why)
	}
}

// verdicts applies each verdict as a step of its own.
func (m *Machine) verdicts(term uint64, batch *storepb.Verdicts) error {
	if batch.GetTerm() != term {
		return nil
	}
	for _, v := range batch.GetVerdicts() {
		if _, known := storepb.VerdictKind_name[int32(v.Kind)]; !known {
			return ErrUnknownCommand
		}
		member := m.state.Member(v.MemberId)
		switch {
		case member == nil || member.Epoch != v.Epoch:
		case Live(member):
			m.verdict(member, v)
		case v.Kind == storepb.VerdictKind_VERDICT_KIND_FORGET:
			m.forget(member)
		}
		m.endStep()
	}
	return nil
}

func (m *Machine) verdict(member *pb.Member, v *storepb.Verdict) {
	enter := func(state pb.MemberState) *pb.Member {
		next := m.enter(member, state, v.Reason)
		next.Flaps, next.LastHeard = v.Flaps, m.state.lastHeard(member)
		if v.LastHeard != nil {
			next.LastHeard = v.LastHeard
		}
		return next
	}
	switch v.Kind {
	case storepb.VerdictKind_VERDICT_KIND_SILENT:
		m.markSilent(member.Id, true)
	case storepb.VerdictKind_VERDICT_KIND_HEARD:
		m.markSilent(member.Id, false)
	case storepb.VerdictKind_VERDICT_KIND_SUSPECT:
		m.markSilent(member.Id, true)
		m.event(pb.EventKind_EVENT_KIND_SUSPECT, member, "", v.Reason)
		m.setMember(enter(pb.MemberState_MEMBER_STATE_SUSPECT))
	case storepb.VerdictKind_VERDICT_KIND_ALIVE:
		m.event(pb.EventKind_EVENT_KIND_ALIVE, member, "", v.Reason)
		m.setMember(enter(pb.MemberState_MEMBER_STATE_ALIVE))
	case storepb.VerdictKind_VERDICT_KIND_DEAD:
		m.endEpoch(enter(pb.MemberState_MEMBER_STATE_DEAD), pb.EventKind_EVENT_KIND_DEAD, v.Positions)
	case storepb.VerdictKind_VERDICT_KIND_INTERVAL:
		member = copyMember(member)
		member.HeartbeatInterval = durationpb.New(time.Duration(v.IntervalNanos))
		m.setMember(member)
	}
}

func (m *Machine) markSilent(id string, silent bool) {
	l := m.editLedger(id)
	if silent && !l.silent {
		l.since = m.contact
	}
	l.silent = silent
}

// fitPositions takes out of a digest the new names of each member whose positions would grow a full state.
func (m *Machine) fitPositions(d *pb.HeartbeatDigest) {
	grown := 0
	for _, h := range d.GetMoved() {
		member := m.state.Member(h.MemberId)
		if !Live(member) || member.Epoch != h.Epoch || h.Positions == nil {
			continue
		}
		before := positionBytes(member.Positions)
		if growth := positionBytes(h.Positions) - before; growth > 0 && m.grows(0, 0, grown+growth) != nil {
			known := map[string]int64{}
			for name, value := range h.Positions {
				if _, has := member.Positions[name]; has {
					known[name] = value
				}
			}
			if h.Positions = known; len(known) == 0 {
				h.Positions = nil // As readers will decode it.
				continue
			}
		}
		grown += positionBytes(h.Positions) - before
	}
}
