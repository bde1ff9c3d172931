package voters

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
)

func id(node int32) ID { return ID{node, "a"} }

// quorum has the voters 1 to n, led by 1. Those named are long down.
func quorum(n int32, down ...int32) State {
	s := State{Leader: id(1), Health: map[ID]Health{}}
	for node := int32(1); node <= n; node++ {
		s.Voters = append(s.Voters, id(node))
		s.Health[id(node)] = Health{Alive: true}
	}
	for _, node := range down {
		s.Health[id(node)] = Health{Silent: time.Minute}
	}
	return s
}

func (s State) with(change func(*State)) State {
	change(&s)
	return s
}

func TestRefusalsNameTheCause(t *testing.T) {
	add := func(s State, id ID, byOperator bool) error {
		_, err := s.PlanAdd(Peer{ID: id}, byOperator)
		return err
	}
	remove := func(s State, node int32) error {
		_, err := s.PlanRemove(node)
		return err
	}
	transfer := func(s State, node *int32) error {
		_, err := s.PlanTransfer(node)
		return err
	}
	adding := quorum(3).with(func(s *State) { s.Roster.Intent = &Intent{Peer: Peer{ID: id(4)}} })
	removed := quorum(3).with(func(s *State) { s.Roster.Removed = []int32{4} })
	justSilent := quorum(3).with(func(s *State) { s.Health[id(3)] = Health{Silent: ReplaceAfter - 1} })
	for _, c := range []struct {
		err    error
		reason fault.Reason
		says   string
	}{
		{add(quorum(9), id(10), true), fault.Conflict, "9 voters, which is the limit"},
		{add(quorum(3, 2, 3), id(4), true), fault.Conflict, "1 of 3 voters alive"},
		{add(adding, id(5), true), fault.Busy, "adding voter 4"},
		{add(removed, id(4), false), fault.Conflict, "controller voters add 4"},
		{add(justSilent, ID{3, "b"}, true), fault.Busy, "3s of silence"},
		{remove(quorum(1), 1), fault.Conflict, "only voter"},
		{remove(quorum(3), 7), fault.NotFound, "the voters are 1, 2, 3"},
		{remove(quorum(3, 3), 2), fault.Conflict, "down or behind: 3"},
		{remove(quorum(3, 3), 1), fault.Conflict, "1 of 2 voters alive"},
		{remove(adding, 2), fault.Busy, "one change at a time"},
		{transfer(quorum(1), nil), fault.Conflict, "no other voter"},
		{transfer(quorum(3, 3), new(int32(3))), fault.Conflict, "voter 3 is down"},
		{transfer(quorum(3), new(int32(7))), fault.NotFound, "node 7 is not a voter"},
	} {
		if !errors.Is(c.err, c.reason) || !strings.Contains(c.err.Error(), c.says) {
			t.Errorf("got %v, want %s with %q", c.err, c.reason, c.says)
		}
	}
}

func TestRepeatedChangesHaveNothingToDo(t *testing.T) {
	s := quorum(3).with(func(s *State) { s.Roster.Removed = []int32{4} })
	if intent, err := s.PlanAdd(Peer{ID: id(2)}, true); intent != nil || err != nil {
		t.Errorf("adding a voter: %v, %v", intent, err)
	}
	if intent, err := s.PlanRemove(4); intent != nil || err != nil {
		t.Errorf("removing a removed node: %v, %v", intent, err)
	}
}

func TestAFullQuorumStillReplacesALostDirectory(t *testing.T) {
	intent, err := quorum(9, 9).PlanAdd(Peer{ID: ID{9, "b"}}, false)
	if err != nil || intent.Replaces != "a" {
		t.Fatalf("got %v, %v", intent, err)
	}
}

func TestOnlyAnOperatorLiftsARemoval(t *testing.T) {
	s := quorum(3)
	s.Roster = s.Roster.Begin(Intent{Peer: Peer{ID: id(4)}, Remove: true}).End(s.Voters)
	intent, err := s.PlanAdd(Peer{ID: id(4)}, true)
	if err != nil {
		t.Fatal(err)
	}
	if failed := s.Roster.Begin(*intent).End(s.Voters); !slices.Equal(failed.Removed, []int32{4}) {
		t.Errorf("after an add that was given up, removed is %v", failed.Removed)
	}
	if done := s.Roster.Begin(*intent).End(quorum(4).Voters); len(done.Removed) != 0 {
		t.Errorf("after the add, removed is %v", done.Removed)
	}
}

func TestAddingIsGivenUp(t *testing.T) {
	newcomer := ID{3, "b"}
	for says, change := range map[string]func(*State){
		"has not answered at b:1": func(s *State) { s.Health[newcomer] = Health{Silent: LearnerSilence} },
		"did not catch up":        func(s *State) { s.IntentAge = CatchUpLimit },
		"is back":                 func(s *State) { s.Health[id(3)] = Health{Alive: true} },
	} {
		s := quorum(3, 3)
		s.Learners, s.Roster.Intent = []ID{newcomer}, &Intent{Peer: Peer{newcomer, "b:1"}, Replaces: "a"}
		if step := s.Next(); step.Action != Wait {
			t.Errorf("while it catches up: %+v", step)
		}
		if step := s.with(change).Next(); step.Action != End || step.Failure == nil || !strings.Contains(step.Failure.Error(), says) {
			t.Errorf("got %+v, want an end with %q", step, says)
		}
	}
}

func TestSafeToStopAndFailuresTolerated(t *testing.T) {
	changing := quorum(5).with(func(s *State) { s.Roster.Intent = &Intent{Peer: Peer{ID: id(5)}, Remove: true} })
	for _, c := range []struct {
		state     State
		node      int32
		safe      bool
		says      string
		tolerated int
	}{
		{quorum(1), 1, false, "0 of 1", 0},
		{quorum(2), 2, false, "1 of 2", 0},
		{quorum(3), 1, true, "2 of 3", 1},
		{quorum(3, 3), 2, false, "down or behind: 3", 0},
		{quorum(3, 3), 3, true, "2 of 3", 0},
		{quorum(3, 2, 3), 4, true, "not a voter", 0},
		{quorum(5, 5), 2, true, "3 of 5", 1},
		{changing, 2, false, "removing voter 5", 2},
	} {
		safe, reason := c.state.SafeToStop(c.node)
		if tolerated := c.state.FailuresTolerated(); safe != c.safe || !strings.Contains(reason, c.says) || tolerated != c.tolerated {
			t.Errorf("got %v, %q, %d; want %v, %q, %d", safe, reason, tolerated, c.safe, c.says, c.tolerated)
		}
	}
}
