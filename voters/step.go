package voters

import (
	"slices"

	"github.com/rollcall/rollcall/internal/fault"
)

// An Action is what the leader does next.
type Action int

// The actions.
const (
	// Wait: there is nothing to do, or the learner is still catching up.
	Wait Action = iota
	AddLearner
	Promote
	// Remove takes a voter or a learner out.
	Remove
	// StepDown hands leadership over, so that the next leader removes this one without a pause.
	StepDown
	// End clears the intent with Roster.End.
	End
)

// A Step is an action and the server that it concerns.
type Step struct {
	Action Action
	ID     ID
	// Failure says, with End, why the change is given up. It is nil if the change is complete.
	Failure error
}

// Next returns the next step. It depends on the state alone, so any leader can take it.
func (s State) Next() Step {
	intent := s.Roster.Intent
	for _, learner := range s.Learners {
		if intent == nil || intent.Remove || intent.ID != learner {
			return Step{Action: Remove, ID: learner}
		}
	}
	switch {
	case intent == nil:
		return Step{}
	case intent.Remove:
		return s.nextToRemove(intent)
	}
	return s.nextToAdd(intent)
}

func (s State) nextToRemove(intent *Intent) Step {
	if !slices.Contains(s.Voters, intent.ID) {
		return Step{Action: End}
	}
	if err := s.needMajority(intent, s.Voters, s.others(intent.ID)); err != nil {
		return Step{Action: End, Failure: err}
	}
	if intent.ID == s.Leader {
		return Step{Action: StepDown}
	}
	return Step{Action: Remove, ID: intent.ID}
}

func (s State) nextToAdd(intent *Intent) Step {
	old, replacing := s.Voter(intent.Node)
	health := s.Health[intent.ID]
	giveUp := func(cause string, args ...any) Step {
		return Step{Action: End, Failure: fault.Conflict.Errorf("gave up %v: "+cause, append([]any{intent}, args...)...)}
	}
	switch {
	case replacing && old == intent.ID:
		return Step{Action: End}
	case replacing && s.Health[old].Alive:
		return giveUp("its old directory, %s, is back; stop one of the two nodes with this id", old.Directory)
	case !slices.Contains(s.Learners, intent.ID):
		return Step{Action: AddLearner, ID: intent.ID}
	case health.Silent >= LearnerSilence:
		return giveUp("it has not answered at %s for %v; start it and add it again", intent.Address, LearnerSilence)
	case s.IntentAge >= CatchUpLimit:
		return giveUp("it did not catch up in %v; check its disk and network", CatchUpLimit)
	case !health.Alive || s.needMajority(intent, s.Voters) != nil:
		return Step{}
	case replacing:
		// The silent directory goes first, so that the majority never grows on its account.
		return Step{Action: Remove, ID: old}
	}
	return Step{Action: Promote, ID: intent.ID}
}
