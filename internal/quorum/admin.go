package quorum

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const (
	// checkInWait is how long an unknown node is awaited: it, or the leader, may have just started.
	checkInWait = inTouchFor
	// busyWait is how long an operator's change waits for its turn.
	busyWait    = voters.ReplaceAfter + 2*time.Second
	replanEvery = 20 * time.Millisecond
)

// asLeader runs a leader's duty under a context that ends with the spell. An answer reached after
// that may rest on a survey that was cut short, and so is dropped.
func asLeader[T any](ctx context.Context, m *Manager, lead *raftnode.Leadership, duty func(context.Context, *steward) (T, error)) (T, error) {
	var none T
	s, err := m.stewardOf(lead)
	if err != nil {
		return none, err
	}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	answer, err := duty(ctx, s)
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	return answer, err
}

// AddVoter makes a running node a voter, and returns when it is one. If ctx ends first, a change
// that has begun goes on.
func (m *Manager) AddVoter(ctx context.Context, lead *raftnode.Leadership, id int32) error {
	return m.changeVoters(ctx, lead, id, false)
}

// RemoveVoter takes a node out of the voter set, or calls off adding it, and returns when that is
// done. A leader that is to go hands over and returns raftnode.ErrNotLeader.
func (m *Manager) RemoveVoter(ctx context.Context, lead *raftnode.Leadership, id int32) error {
	return m.changeVoters(ctx, lead, id, true)
}

func (m *Manager) changeVoters(ctx context.Context, lead *raftnode.Leadership, node int32, remove bool) error {
	_, err := asLeader(ctx, m, lead, func(ctx context.Context, s *steward) (none struct{}, err error) {
		var begun *change
		for asked := time.Now(); ; {
			begun, err = s.request(ctx, node, remove, time.Since(asked) < checkInWait)
			if !errors.Is(err, fault.Busy) || time.Since(asked) > busyWait || !sleep.For(ctx, replanEvery) {
				break
			}
		}
		if begun == nil {
			return none, err
		}
		select {
		case <-begun.done:
			return none, begun.failure
		case <-ctx.Done():
			return none, ctx.Err()
		}
	})
	return err
}

// request begins the change, or finds it under way. It returns neither a change nor an error if
// there is nothing to do.
func (s *steward) request(ctx context.Context, node int32, remove, patient bool) (begun *change, err error) {
	err = s.inTurn(ctx, func() error {
		if current := s.change.Load(); current != nil && current.intent.Node == node && current.intent.Remove == remove {
			begun = current
			return nil
		}
		var intent *voters.Intent
		var err error
		if remove {
			intent, err = s.survey(ctx).PlanRemove(node)
		} else {
			intent, err = s.planAdd(ctx, node, patient)
		}
		if intent != nil && ctx.Err() == nil {
			begun, err = s.begin(ctx, *intent)
		}
		return err
	})
	return begun, err
}

func (s *steward) planAdd(ctx context.Context, node int32, patient bool) (*voters.Intent, error) {
	state, attendees := s.state(), s.attendance.list()
	id, votes := state.Voter(node)
	i := slices.IndexFunc(attendees, func(a attendee) bool { return a.Node == node && a.present() })
	switch {
	case i < 0 && patient:
		return nil, fault.Busy.Errorf("node %d has not checked in yet", node)
	case votes && (i < 0 || attendees[i].ID == id):
		if intent := state.Roster.Intent; intent == nil || intent.Node != node {
			return nil, nil
		}
		return state.PlanAdd(voters.Peer{ID: id}, true)
	case i < 0:
		return nil, fault.NotFound.Errorf("no node with id %d is running in this cluster; start it with --node-id %[1]d --bootstrap-servers %s, then add it", node, s.m.self.Address)
	}
	if err := s.probe(ctx, attendees[i].Peer); err != nil {
		return nil, err
	}
	return s.survey(ctx).PlanAdd(attendees[i].Peer, true)
}

// Transfer hands leadership to a voter, or to the best follower if id is nil, and returns the new
// leader.
func (m *Manager) Transfer(ctx context.Context, lead *raftnode.Leadership, id *int32) (*pb.TransferLeadershipResponse, error) {
	to, err := asLeader(ctx, m, lead, func(ctx context.Context, s *steward) (voters.ID, error) {
		return s.survey(ctx).PlanTransfer(id)
	})
	if err != nil {
		return nil, err
	}
	if to == m.self.ID {
		return &pb.TransferLeadershipResponse{LeaderId: to.Node, Term: lead.Term()}, lead.Confirm(ctx)
	}
	if err := lead.Transfer(ctx, raftnode.ID(to)); err != nil {
		return nil, err
	}
	// The answer is given here: repeated at the next leader, a call without an id would move on again.
	for {
		changed := m.Changed()
		if leader := m.View().Leader; leader.GetTerm() > lead.Term() {
			if leader.LeaderId == m.self.Node || id != nil && leader.LeaderId != *id {
				return nil, raftnode.ErrNotLeader
			}
			return &pb.TransferLeadershipResponse{LeaderId: leader.LeaderId, Term: leader.Term}, nil
		}
		select {
		case <-changed:
		case <-m.node.Done():
			return nil, raftnode.ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// SafeToStop tells whether a living majority would be left if the node stopped now.
func (m *Manager) SafeToStop(ctx context.Context, lead *raftnode.Leadership, id int32) (*pb.SafeToStopResponse, error) {
	return asLeader(ctx, m, lead, func(ctx context.Context, s *steward) (*pb.SafeToStopResponse, error) {
		// A mistyped id must not be told that it is safe.
		for asked := time.Now(); !s.knows(id); {
			if time.Since(asked) > checkInWait || !sleep.For(ctx, replanEvery) {
				return nil, fault.NotFound.Errorf("the cluster has no node %d; \"controller status\" lists its nodes", id)
			}
		}
		safe, reason := s.survey(ctx).SafeToStop(id)
		return &pb.SafeToStopResponse{Safe: safe, Reason: reason}, lead.Confirm(ctx)
	})
}

func (s *steward) knows(node int32) bool {
	state := s.state()
	_, votes := state.Voter(node)
	return votes || slices.Contains(state.Roster.Removed, node) ||
		slices.ContainsFunc(s.attendance.list(), func(a attendee) bool { return a.Node == node })
}
