package quorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const (
	// idleEvery and busyEvery are the pauses of a steward without and with a change under way.
	idleEvery = 250 * time.Millisecond
	busyEvery = 10 * time.Millisecond
	// volunteerRetry is the pause before a node whose promotion was given up is tried again.
	volunteerRetry = 10 * time.Second
)

// A change is this leader's work on one intent.
type change struct {
	intent voters.Intent
	began  time.Time
	// done is closed at the end, after failure is set.
	done    chan struct{}
	failure error
}

// A steward looks after the voter set for one spell as leader. It alone writes the roster, so its
// copy is the current one.
type steward struct {
	m          *Manager
	lead       *raftnode.Leadership
	began      time.Time
	wake       signal
	attendance attendance

	// turn is held from reading the state to acting on it, and to write roster and change.
	turn   chan struct{}
	roster atomic.Pointer[voters.Roster]
	change atomic.Pointer[change]
}

func newSteward(m *Manager, lead *raftnode.Leadership, roster voters.Roster) *steward {
	s := &steward{m: m, lead: lead, began: time.Now(), wake: newSignal(), turn: make(chan struct{}, 1)}
	s.attendance.nodes = map[voters.ID]*attendee{}
	s.roster.Store(&roster)
	if roster.Intent != nil {
		s.change.Store(&change{intent: *roster.Intent, began: s.began, done: make(chan struct{})})
	}
	return s
}

// bound returns a context that also ends with the spell.
func (s *steward) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.lead.Context(), func() { cancel(raftnode.ErrNotLeader) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// run works until the spell or ctx ends.
func (s *steward) run(ctx context.Context) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	var probes sync.WaitGroup
	defer probes.Wait()
	for wait := time.Duration(0); sleep.Unless(ctx, wait, s.wake); {
		s.probeAttendees(ctx, &probes)
		err := s.inTurn(ctx, func() error {
			if err := s.storeAddresses(ctx); err != nil {
				return err
			}
			if state := s.state(); state.Roster.Intent != nil || len(state.Learners) > 0 {
				return s.advance(ctx)
			}
			return s.takeVolunteer(ctx)
		})
		if err != nil {
			s.m.log.Debug("a step in changing the voters failed and will be planned again", "err", err)
		}
		if wait = idleEvery; s.change.Load() != nil {
			wait = busyEvery
		}
	}
}

func (s *steward) inTurn(ctx context.Context, act func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return act()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// save commits a roster. Only the end of the spell cuts it off, so that its outcome is known to
// the steward for as long as that matters.
func (s *steward) save(ctx context.Context, roster voters.Roster, event string) error {
	data, err := json.Marshal(roster)
	if err != nil {
		return err
	}
	ctx, cancel := s.bound(context.WithoutCancel(ctx))
	defer cancel()
	if err := s.m.cfg.Records.SaveRoster(ctx, s.lead, data, event); err != nil {
		return err
	}
	s.roster.Store(&roster)
	if event != "" {
		s.m.log.Info("the quorum is changing", "event", event, "term", s.lead.Term())
	}
	return nil
}

// storeAddresses records where the voters and learners have been reached.
func (s *steward) storeAddresses(ctx context.Context) error {
	configuration := s.m.node.Configuration()
	for _, a := range s.attendance.list() {
		roster := *s.roster.Load()
		old := roster.Address(a.ID)
		if !a.reached || old == a.Address || !configuration.Contains(raftnode.ID(a.ID)) {
			continue
		}
		var event string
		if old != "" {
			event = fmt.Sprintf("voter %d moved from %s to %s", a.Node, old, a.Address)
		}
		s.m.book.confirm(a.Peer)
		if err := s.save(ctx, roster.WithAddress(a.Peer), event); err != nil {
			return err
		}
	}
	return nil
}

// takeVolunteer begins to add the first node that wants a vote and may have one.
func (s *steward) takeVolunteer(ctx context.Context) error {
	state := s.state()
	for _, a := range s.attendance.list() {
		if !a.wantsVote || !a.reached || !a.present() || time.Now().Before(a.retryAt) || slices.Contains(state.Voters, a.ID) {
			continue
		}
		intent, err := state.PlanAdd(a.Peer, false)
		if intent != nil {
			if intent, err = s.survey(ctx).PlanAdd(a.Peer, false); intent != nil {
				_, err = s.begin(ctx, *intent)
				return err
			}
		}
		if errors.Is(err, fault.Conflict) {
			s.attendance.update(a.Peer, func(a *attendee) { a.denied = err.Error() })
		}
	}
	return nil
}

// begin logs an intent, in the place of one that it calls off.
func (s *steward) begin(ctx context.Context, intent voters.Intent) (*change, error) {
	event := "began " + intent.String()
	if !intent.Remove {
		event += " at " + intent.Address
	}
	if err := s.save(ctx, s.roster.Load().Begin(intent), event); err != nil {
		return nil, err
	}
	next := &change{intent: intent, began: time.Now(), done: make(chan struct{})}
	if old := s.change.Swap(next); old != nil {
		old.failure = fault.Conflict.Errorf("%v was called off by its removal", old.intent)
		close(old.done)
	}
	s.wake.set()
	return next, nil
}

// advance takes the next step of the change under way.
func (s *steward) advance(ctx context.Context) error {
	index := s.m.node.Configuration().Index
	state := s.survey(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	step := state.Next()
	switch id := raftnode.ID(step.ID); step.Action {
	case voters.AddLearner:
		s.m.book.confirm(voters.Peer{ID: step.ID, Address: state.Roster.Address(step.ID)})
		return s.lead.AddLearner(ctx, id, index)
	case voters.Promote:
		return s.lead.Promote(ctx, id, index)
	case voters.Remove:
		return s.lead.Remove(ctx, id, index)
	case voters.StepDown:
		return s.lead.Transfer(ctx, raftnode.ID{})
	case voters.End:
		return s.end(ctx, state, step.Failure)
	}
	return nil
}

func (s *steward) end(ctx context.Context, state voters.State, failure error) error {
	current := s.change.Load()
	event := "finished " + current.intent.String()
	if failure != nil {
		event = failure.Error()
	}
	if err := s.save(ctx, state.Roster.End(state.Voters), event); err != nil {
		return err
	}
	if failure != nil {
		s.attendance.update(current.intent.Peer, func(a *attendee) { a.denied, a.retryAt = event, time.Now().Add(volunteerRetry) })
	}
	s.change.Store(nil)
	current.failure = failure
	close(current.done)
	s.wake.set()
	return nil
}
