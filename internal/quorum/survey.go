package quorum

import (
	"context"
	"slices"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const (
	// reachableWithin is the longest silence of a server that is still shown as reachable.
	reachableWithin = time.Second
	// voterWait is how long a survey waits for a voter to answer and to hold what is committed.
	voterWait = 750 * time.Millisecond
	// learnerWait is the same for a learner's log. It bounds the pause in writes if the
	// learner's vote is needed as soon as it has one.
	learnerWait = 50 * time.Millisecond
	surveyEvery = 2 * time.Millisecond
)

// state describes the quorum without waiting: a server counts as alive if it was heard lately.
func (s *steward) state() voters.State {
	configuration, progress := s.m.node.Configuration(), s.lead.Progress()
	state := voters.State{
		Leader: s.m.self.ID, Voters: serverIDs(configuration.Voters), Learners: serverIDs(configuration.Learners),
		Roster: *s.roster.Load(), Health: map[voters.ID]voters.Health{},
	}
	listening := time.Since(s.began)
	if current := s.change.Load(); current != nil {
		state.IntentAge = time.Since(current.began)
	}
	for i, id := range slices.Concat(state.Voters, state.Learners) {
		if i == len(state.Voters) {
			listening = state.IntentAge
		}
		silent := time.Since(progress[raftnode.ID(id)].LastContact)
		state.Health[id] = voters.Health{Alive: silent < reachableWithin, Silent: min(silent, listening)}
	}
	state.Health[state.Leader] = voters.Health{Alive: true}
	return state
}

// survey describes the quorum for a decision: a server counts as alive only if it answers after
// the call began, and holds what was committed by then. So one that has only just stopped is not
// counted on.
func (s *steward) survey(ctx context.Context) voters.State {
	began, committed := time.Now(), s.m.node.Status().CommitIndex
	state := s.state()
	awaited := map[voters.ID]bool{}
	for id, health := range state.Health {
		if id != state.Leader {
			state.Health[id] = voters.Health{Silent: health.Silent}
			if health.Silent < reachableWithin {
				awaited[id] = true
			}
		}
	}
	for more := true; more; more = len(awaited) > 0 && time.Since(began) < voterWait && sleep.For(ctx, surveyEvery) {
		progress := s.lead.Progress()
		for id := range awaited {
			switch p := progress[raftnode.ID(id)]; {
			case p.MatchIndex >= committed && p.LastContact.After(began):
				state.Health[id] = voters.Health{Alive: true}
				delete(awaited, id)
			case p.MatchIndex < committed && time.Since(began) > learnerWait && slices.Contains(state.Learners, id):
				delete(awaited, id)
			}
		}
	}
	return state
}
