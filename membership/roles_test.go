package membership

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func (w *world) stand(role string, ids ...string) {
	w.t.Helper()
	for _, id := range ids {
		w.ok(w.campaign(id, &pb.CampaignRequest{Role: role}))
	}
}

func TestFreeRoleGoesByPriorityThenLoadThenWaiting(t *testing.T) {
	w := newWorld(t)
	w.join("first", "busy", "early", "late", "preferred")
	w.stand("other", "busy")
	w.stand("r", "first", "busy", "early", "late")
	w.ok(w.campaign("preferred", &pb.CampaignRequest{Role: "r", Priority: 1}))
	var last uint64
	for _, want := range []string{"first", "preferred", "early", "late", "busy"} {
		w.primary("r", want)
		token := w.role("r").Token
		if token <= last {
			t.Errorf("token %d after %d", token, last)
		}
		last = token
		w.ok(w.resign(want, &pb.ResignRequest{Role: "r", Token: token}))
	}
	if w.role("r") != nil {
		t.Error("a role without candidates or data is kept")
	}
}

func TestSuspectKeepsItsRoleAndDeathMovesItInOneStep(t *testing.T) {
	w := newWorld(t)
	w.join("a", "dies waiting", "b")
	w.stand("r", "a", "dies waiting", "b")
	w.silence("a")
	w.silence("dies waiting")
	w.pass(4990 * ms)
	w.primary("r", "a")
	w.pass(10 * ms)
	for _, c := range w.changes {
		for _, role := range c.Roles {
			if role.Primary == "dies waiting" || role.Primary == "" {
				t.Errorf("revision %d shows %v", c.Revision, role)
			}
		}
		if len(c.Members) == 1 && c.Members[0].Id == "a" && c.Members[0].State == dead && c.Revision != w.role("r").Token {
			t.Errorf("death at %d, grant at %d", c.Revision, w.role("r").Token)
		}
	}
	w.primary("r", "b")
}

func TestVacantRoleWaitsForARoutableCandidate(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.ok(w.setReady("a", false))
	w.stand("r", "a")
	if r := w.role("r"); r.Primary != "" || r.Reason != reasonNoneRoutable {
		t.Errorf("got %v", r)
	}
	w.ok(w.setReady("a", true))
	w.primary("r", "a")
}

func TestRoleDataNeedsTheCurrentTokenAndOutlivesHolders(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.stand("r", "a", "b")
	token := w.role("r").Token
	w.ok(w.setData("a", "r", token, "one"))
	_ = w.refused(fault.StaleToken, func() Result { return w.setData("b", "r", token, "two") })
	w.ok(w.resign("a", &pb.ResignRequest{Role: "r", Token: token}))
	_ = w.refused(fault.StaleToken, func() Result { return w.setData("a", "r", token, "late") })
	_ = w.refused(fault.StaleToken, func() Result { return w.resign("b", &pb.ResignRequest{Role: "r", Token: token}) })
	w.ok(w.leave("b", 0))
	if r := w.role("r"); r.GetData() != "one" || r.Primary != "" {
		t.Errorf("got %v", r)
	}
}

func TestHandoverGrantsOnlyOnceTheHolderHasStopped(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b", "c", "outsider")
	w.ok(w.campaign("a", &pb.CampaignRequest{Role: "r", Priority: 9}))
	_ = w.refused(fault.Conflict, func() Result { return w.handover(&pb.HandoverRoleRequest{Role: "r"}) })
	w.stand("r", "b", "c")
	_ = w.refused(fault.Conflict, func() Result { return w.handover(&pb.HandoverRoleRequest{Role: "r", To: "outsider"}) })
	w.ok(w.handover(&pb.HandoverRoleRequest{Role: "r", To: "c"}))
	w.pass(time.Minute)
	w.primary("r", "a")
	w.ok(w.resign("a", &pb.ResignRequest{Role: "r", StayCandidate: true}))
	w.primary("r", "c")
	if r := w.role("r"); r.Handover != nil || Candidacy(r, "a") == nil {
		t.Errorf("got %v", r)
	}
}

func TestDrainingAsksForRolesAndUndrainingTakesThatBack(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.stand("r", "a", "b")
	if w.ok(w.drain("a", false)); w.role("r").Handover == nil {
		t.Error("draining asked for nothing")
	}
	if w.ok(w.drain("a", true)); w.role("r").Handover != nil {
		t.Error("the request outlived the draining")
	}
	w.primary("r", "a")
}

func replicas(t *testing.T) *world {
	w := newWorld(t)
	w.join("a", "b", "c")
	for id, offset := range map[string]int64{"a": 100, "b": 80, "c": 85} {
		w.positions[id] = map[string]int64{"offset": offset}
	}
	for _, id := range []string{"b", "c", "a"} {
		w.ok(w.campaign(id, &pb.CampaignRequest{Role: "r", Position: "offset", MaxLag: 10}))
	}
	w.pass(time.Second)
	w.primary("r", "a")
	return w
}

func TestLaggingCandidateWinsOnlyOnceItHasCaughtUp(t *testing.T) {
	w := replicas(t)
	_ = w.refused(fault.Conflict, func() Result { return w.campaign("b", &pb.CampaignRequest{Role: "r"}) })
	w.silence("a")
	w.pass(time.Minute)
	if r := w.role("r"); r.Primary != "" || !strings.Contains(r.Reason, "highest known offset is 100") || !strings.Contains(r.Reason, "c, is at 85") {
		t.Fatalf("got %v", r)
	}
	w.positions["c"] = map[string]int64{"offset": 90}
	w.pass(400 * ms)
	w.primary("r", "c")
}

func TestLagIsJudgedByBeatsAfterTheVacancy(t *testing.T) {
	w := replicas(t)
	w.positions["b"] = map[string]int64{"offset": 100}
	w.pass(time.Second)
	w.digest()
	w.positions["b"] = map[string]int64{"offset": 0} // It lost its disk, and has yet to say so.
	w.ok(w.resign("a", &pb.ResignRequest{Role: "r"}))
	w.pass(time.Second)
	w.primary("r", "")
	_ = w.refused(fault.Conflict, func() Result { return w.handover(&pb.HandoverRoleRequest{Role: "r", To: "c"}) })
	w.ok(w.handover(&pb.HandoverRoleRequest{Role: "r", To: "c", Force: true}))
	w.primary("r", "c")
}

func TestHandoverWaitsAMomentForItsSuccessorToCatchUp(t *testing.T) {
	for offset, want := range map[int64]string{100: "b", 80: "a"} {
		w := replicas(t)
		w.ok(w.handover(&pb.HandoverRoleRequest{Role: "r", To: "b"}))
		w.ok(w.resign("a", &pb.ResignRequest{Role: "r", StayCandidate: true}))
		w.pass(time.Second)
		w.primary("r", "")
		w.positions["b"] = map[string]int64{"offset": offset}
		w.pass(2 * time.Second)
		w.primary("r", want)
	}
}

func TestRebalanceEvensOutAndRespectsPriority(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b", "c")
	for i := range 30 {
		w.stand(fmt.Sprint("shard/", i), "a", "b", "c")
	}
	w.ok(w.campaign("a", &pb.CampaignRequest{Role: "shard/0", Priority: 1}))
	w.stand("other", "a", "b")
	moves := w.machine.State().PlanRebalance("shard/")
	w.apply(&storepb.Command{Op: &storepb.Command_Rebalance{Rebalance: &storepb.Rebalance{Moves: moves}}})
	if again := w.machine.State().PlanRebalance("shard/"); len(again) != 0 {
		t.Errorf("a second plan has %d moves", len(again))
	}
	for _, move := range moves {
		w.ok(w.resign("a", &pb.ResignRequest{Role: move.Role, StayCandidate: true}))
	}
	state := w.machine.State()
	if a, b, c := state.rolesHeld("a"), state.rolesHeld("b"), state.rolesHeld("c"); a != 11 || b != 10 || c != 10 || len(moves) != 20 {
		t.Errorf("%d moves left %d, %d and %d", len(moves), a, b, c)
	}
	w.primary("shard/0", "a")
}
