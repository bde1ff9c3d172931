package voters

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// world carries out steps as Raft would, and checks each against the package's guarantees.
type world struct{ State }

var (
	anyNode = rapid.Int32Range(1, 11)
	anyID   = rapid.Custom(func(t *rapid.T) ID {
		return ID{anyNode.Draw(t, "node"), rapid.SampledFrom([]string{"a", "b"}).Draw(t, "directory")}
	})
	anyHealth = rapid.SampledFrom([]Health{{Alive: true}, {Alive: true}, {}, {Silent: ReplaceAfter}, {Silent: time.Minute}})
)

func (w *world) hasLivingMajority() bool {
	alive := 0
	for _, v := range w.Voters {
		if w.Health[v].Alive {
			alive++
		}
	}
	return 2*alive > len(w.Voters)
}

func (w *world) elect(t *rapid.T, not ID) {
	candidates := slices.DeleteFunc(slices.Clone(w.Voters), func(v ID) bool { return v == not || !w.Health[v].Alive })
	if len(candidates) == 0 {
		t.Fatalf("nobody can take over from %v", not)
	}
	w.Leader = rapid.SampledFrom(candidates).Draw(t, "leader")
}

func (w *world) begin(t *rapid.T, intent *Intent, err error) {
	if intent == nil {
		return
	}
	if pending := w.Roster.Intent; err != nil || pending != nil && (pending.Node != intent.Node || !intent.Remove) {
		t.Fatalf("began %v during %v, with the error %v", intent, pending, err)
	}
	w.Roster = w.Roster.Begin(*intent)
}

func (w *world) step(t *rapid.T) {
	step, before, hadMajority := w.Next(), len(w.Voters), w.hasLivingMajority()
	is := func(id ID) bool { return id == step.ID }
	switch intent := w.Roster.Intent; step.Action {
	case AddLearner:
		w.Learners = append(w.Learners, step.ID)
	case Promote:
		if !slices.Contains(w.Learners, step.ID) || !w.Health[step.ID].Alive {
			t.Fatalf("%v got a vote without having caught up", step.ID)
		}
		w.Learners, w.Voters = slices.DeleteFunc(w.Learners, is), append(w.Voters, step.ID)
	case Remove:
		if slices.Contains(w.Voters, step.ID) && (step.ID == w.Leader || step.ID.Node != intent.Node || !intent.Remove && w.Health[step.ID].Alive) {
			t.Fatalf("voter %v was taken out during %v", step.ID, intent)
		}
		w.Learners, w.Voters = slices.DeleteFunc(w.Learners, is), slices.DeleteFunc(w.Voters, is)
	case StepDown:
		w.elect(t, w.Leader)
	case End:
		if done := slices.Contains(w.Voters, intent.ID) != intent.Remove; done != (step.Failure == nil) {
			t.Fatalf("%v ended with the voters %v and the failure %v", intent, w.Voters, step.Failure)
		}
		w.Roster = w.Roster.End(w.Voters)
	}
	if len(w.Voters) != before && (!hadMajority || !w.hasLivingMajority()) {
		t.Fatalf("%+v was taken without a living majority on both sides", step)
	}
}

func (w *world) check(t *rapid.T) {
	nodes := map[int32]bool{}
	for _, v := range w.Voters {
		nodes[v.Node] = true
	}
	if len(nodes) != len(w.Voters) || len(nodes) < 1 || len(nodes) > Max || len(w.Learners) > 1 {
		t.Fatalf("voters %v, learners %v", w.Voters, w.Learners)
	}
	for _, node := range w.Roster.Removed {
		if nodes[node] && w.Roster.Intent == nil {
			t.Fatalf("removed node %d votes", node)
		}
	}
}

func TestChangesAreSafeAndComeToAnEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{quorum(rapid.Int32Range(1, Max).Draw(t, "voters"))}
		t.Repeat(map[string]func(*rapid.T){
			"":     w.check,
			"step": w.step,
			"steps": func(t *rapid.T) {
				w.step(t)
				w.step(t)
			},
			"add": func(t *rapid.T) {
				id, byOperator := anyID.Draw(t, "id"), rapid.Bool().Draw(t, "operator")
				intent, err := w.PlanAdd(Peer{id, "host:1"}, byOperator)
				if intent != nil && !byOperator && slices.Contains(w.Roster.Removed, id.Node) {
					t.Fatalf("removed node %d added itself", id.Node)
				}
				w.Health[id] = Health{Alive: true}
				w.begin(t, intent, err)
			},
			"remove": func(t *rapid.T) {
				intent, err := w.PlanRemove(anyNode.Draw(t, "node"))
				w.begin(t, intent, err)
			},
			"fail or recover": func(t *rapid.T) {
				if id := rapid.SampledFrom(slices.Concat(w.Voters, w.Learners)).Draw(t, "id"); id != w.Leader {
					w.Health[id] = anyHealth.Draw(t, "health")
				}
			},
			"elect": func(t *rapid.T) { w.elect(t, ID{}) },
		})

		w.IntentAge = CatchUpLimit
		for range 5 {
			w.step(t)
		}
		w.check(t)
		if w.Roster.Intent != nil || len(w.Learners) > 0 {
			t.Fatalf("left over: %v, learners %v", w.Roster.Intent, w.Learners)
		}
	})
}
