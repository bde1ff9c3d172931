package voters

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
)

const (
	// Max is the largest number of voters.
	Max = 9
	// ReplaceAfter is how long a voter's directory must be silent before another takes its place.
	ReplaceAfter = 3 * time.Second
	// LearnerSilence is the silence, and CatchUpLimit the time in all, after which adding a voter is given up.
	LearnerSilence = 5 * time.Second
	CatchUpLimit   = 15 * time.Minute
)

// Health is what the leader knows of a server.
type Health struct {
	// Alive means that it has just answered, and holds what was committed when it was asked.
	Alive bool
	// Silent is how long the leader has listened for it in vain.
	Silent time.Duration
}

// A State is the quorum as its leader sees it.
type State struct {
	Leader           ID
	Voters, Learners []ID
	Health           map[ID]Health
	Roster           Roster
	// IntentAge is how long this leader has worked on the roster's intent.
	IntentAge time.Duration
}

// Majority returns how many of n voters make a majority.
func Majority(n int) int { return n/2 + 1 }

// Voter returns the voter with a node id.
func (s State) Voter(node int32) (ID, bool) { return withNode(s.Voters, node) }

// FailuresTolerated returns how many more voters may fail before the majority is lost.
func (s State) FailuresTolerated() int {
	return max(0, len(s.Voters)-len(s.down(s.Voters))-Majority(len(s.Voters)))
}

// PlanAdd checks that a running server may become a voter, in the place of a voter with its node
// id if there is one. It returns nil if the server votes already. fault.Busy is worth waiting out.
func (s State) PlanAdd(peer Peer, byOperator bool) (*Intent, error) {
	intent := &Intent{Peer: peer}
	old, replacing := s.Voter(peer.Node)
	switch {
	case s.Roster.Intent != nil:
		return nil, s.busy()
	case replacing && old == peer.ID:
		return nil, nil
	case !byOperator && slices.Contains(s.Roster.Removed, peer.Node):
		return nil, fault.Conflict.Errorf("node %d was removed by an operator and stays an observer; to make it a voter, run \"controller voters add %[1]d\"", peer.Node)
	case replacing && s.Health[old].Silent < ReplaceAfter:
		return nil, fault.Busy.Errorf("voter %d has another directory, %s, whose place is given up only after %v of silence", old.Node, old.Directory, ReplaceAfter)
	case replacing:
		intent.Replaces = old.Directory
	case len(s.Voters) >= Max:
		return nil, fault.Conflict.Errorf("there are %d voters, which is the limit; remove one first, or leave node %d an observer", Max, peer.Node)
	}
	// A living newcomer never costs the majority, so only the present set needs one.
	if err := s.needMajority(intent, s.Voters); err != nil {
		return nil, err
	}
	return intent, nil
}

// PlanRemove checks that a voter may be taken out. Removing a node that is being added calls that
// off. It returns nil if the node has been removed already. fault.Busy is worth waiting out.
func (s State) PlanRemove(node int32) (*Intent, error) {
	id, votes := s.Voter(node)
	pending := s.Roster.Intent
	callsOff := pending != nil && pending.Node == node && !pending.Remove
	switch {
	case pending != nil && !callsOff:
		return nil, s.busy()
	case !votes && callsOff:
		return &Intent{Peer: pending.Peer, Remove: true}, nil
	case !votes && slices.Contains(s.Roster.Removed, node):
		return nil, nil
	case !votes:
		return nil, s.notVoter(node)
	case len(s.Voters) == 1:
		return nil, fault.Conflict.Errorf("node %d is the only voter; add another before removing it", node)
	}
	intent := &Intent{Peer: Peer{ID: id}, Remove: true}
	if err := s.needMajority(intent, s.Voters, s.others(id)); err != nil {
		return nil, err
	}
	return intent, nil
}

// PlanTransfer returns the voter that may take over as leader: the one named, or else the zero ID
// for whichever has the best log.
func (s State) PlanTransfer(node *int32) (ID, error) {
	if node == nil {
		if others := s.others(s.Leader); len(s.down(others)) == len(others) {
			return ID{}, fault.Conflict.Errorf("no other voter is up and caught up, so node %d stays the leader", s.Leader.Node)
		}
		return ID{}, nil
	}
	id, votes := s.Voter(*node)
	if !votes {
		return ID{}, s.notVoter(*node)
	}
	if !s.Health[id].Alive {
		return ID{}, fault.Conflict.Errorf("voter %d is down or behind, so it cannot lead; start it, or name another", id.Node)
	}
	return id, nil
}

// SafeToStop tells whether a living majority would be left without a node, and why.
func (s State) SafeToStop(node int32) (safe bool, reason string) {
	if intent := s.Roster.Intent; intent != nil {
		return false, fmt.Sprintf("the quorum is %v; wait until that is complete", intent)
	}
	id, votes := s.Voter(node)
	if !votes {
		return true, fmt.Sprintf("node %d is not a voter", node)
	}
	down := s.down(s.others(id))
	left, need := len(s.Voters)-1-len(down), Majority(len(s.Voters))
	reason = fmt.Sprintf("%d of %d voters would be left, and a majority is %d", left, len(s.Voters), need)
	if len(down) > 0 {
		reason += "; down or behind: " + list(down)
	}
	return left >= need, reason
}

// needMajority refuses a change unless most voters of each set are alive.
func (s State) needMajority(intent *Intent, sets ...[]ID) error {
	for _, set := range sets {
		down := s.down(set)
		if alive := len(set) - len(down); alive < Majority(len(set)) {
			return fault.Conflict.Errorf("%v would leave %d of %d voters alive, which is no majority; first start or remove those that are down or behind: %s",
				intent, alive, len(set), list(down))
		}
	}
	return nil
}

func (s State) busy() error {
	return fault.Busy.Errorf("the quorum is %v, and makes one change at a time; try again when that is complete", s.Roster.Intent)
}

func (s State) notVoter(node int32) error {
	return fault.NotFound.Errorf("node %d is not a voter; the voters are %s", node, list(s.Voters))
}

func (s State) others(id ID) []ID {
	return without(s.Voters, func(v ID) bool { return v == id })
}

func (s State) down(ids []ID) []ID {
	return without(ids, func(id ID) bool { return s.Health[id].Alive })
}

// list returns the node ids in order, as "1, 2, 3".
func list(ids []ID) string {
	var nodes []string
	for _, id := range slices.SortedFunc(slices.Values(ids), ID.Compare) {
		nodes = append(nodes, fmt.Sprint(id.Node))
	}
	return strings.Join(nodes, ", ")
}
