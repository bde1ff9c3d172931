package membership

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
)

func TestSilenceMakesSuspectThenDeadThenForgotten(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.pass(time.Second)
	lastBeat := w.wall()
	w.silence("a")
	w.pass(590 * ms)
	w.is("a", alive)
	w.pass(10 * ms)
	w.is("a", suspect)
	w.pass(4390 * ms)
	w.is("a", suspect)
	w.pass(10 * ms)
	w.is("a", dead)
	if m := w.member("a"); m.Reason != "no beat for 5s; its session timeout is 5s" || !m.LastHeard.AsTime().Equal(lastBeat) {
		t.Errorf("reason %q, last heard %v", m.Reason, m.LastHeard.AsTime())
	}
	if err := w.beat("a"); !errors.Is(err, fault.StaleEpoch) {
		t.Errorf("a dead member's beat got %v", err)
	}
	w.pass(10*time.Minute - 10*ms)
	w.is("a", dead)
	if w.pass(10 * ms); w.member("a") != nil || !w.detector.Idle() {
		t.Error("the member outlived the retention time")
	}
	events := 0
	for range w.machine.State().Events(false) {
		events++
	}
	if events != 3 {
		t.Errorf("%d events outlive it, want registered, suspect and dead", events)
	}
}

func TestBrokenStreamIsSuspectAtOnceAndTwoBeatsRevive(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.pass(time.Second)
	w.detector.Broken(w.now, "a", 2)
	w.commit()
	w.is("a", alive) // It beats on another stream.
	w.detector.Broken(w.now, "a", 1)
	w.commit()
	w.is("a", suspect)
	w.pass(200 * ms)
	w.is("a", suspect)
	_ = w.beat("a") // A burst counts once.
	w.commit()
	w.is("a", suspect)
	w.pass(200 * ms)
	w.is("a", alive)
}

func TestFlappingMemberCausesBoundedChangesAndSaysSo(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	for range 120 {
		w.beating = []string{"a"}
		w.pass(time.Second)
		w.beating = nil
		w.pass(time.Second)
	}
	if len(w.changes) > 6 || !strings.Contains(w.member("a").Reason, "it flaps") {
		t.Errorf("%d changes; reason %q", len(w.changes), w.member("a").Reason)
	}
	w.beating = []string{"a"}
	w.pass(2 * time.Second)
	w.is("a", alive)
}

func TestWallClockJumpsChangeNoVerdict(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.silence("b")
	for _, jump := range []time.Duration{5 * time.Hour, -9 * time.Hour, 0, time.Hour} {
		w.wallJump = jump
		w.pass(time.Second)
		w.digest()
		w.is("a", alive)
		w.is("b", suspect)
	}
	w.pass(time.Second)
	w.is("b", dead)
}

func TestStalledLeaderCountsNoTimeAgainstAnyone(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.pass(time.Second)
	w.now += time.Minute
	w.detector.Broken(w.now, "a", 1) // The member gave up on the frozen leader.
	w.silence("a")
	w.pass(600 * ms)
	w.is("a", alive)
	w.pass(5 * time.Second)
	w.is("a", dead)
}

func TestNobodyIsJudgedWhileConnectionsAreKeptWaiting(t *testing.T) {
	w := newWorld(t)
	w.join("waiting")
	w.join("crashed")
	w.silence("waiting")
	w.silence("crashed")
	w.elect()
	for range 100 {
		w.detector.Behind()
		w.pass(100 * ms)
	}
	w.pass(ReconnectGrace - 200*ms)
	w.is("crashed", alive)
	w.beating = append(w.beating, "waiting")
	w.pass(300 * ms)
	w.is("waiting", alive)
	w.is("crashed", dead)
}

func TestAFloodOfConnectionsPutsOffADeathForAMinuteAtMost(t *testing.T) {
	w := newWorld(t)
	w.join("crashed")
	w.silence("crashed")
	flood := func(d time.Duration) {
		for range d / (100 * ms) {
			w.detector.Behind()
			w.pass(100 * ms)
		}
	}
	flood(maxLeeway)
	w.is("crashed", alive)
	flood(4900 * ms)
	w.is("crashed", suspect)
	flood(200 * ms)
	w.is("crashed", dead)
}

func TestNewLeaderGivesAFullTimeout(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.pass(time.Second)
	w.silence("a")
	w.pass(500 * ms)
	w.elect()
	w.pass(time.Second)
	w.is("a", alive)
	w.pass(3990 * ms)
	w.is("a", suspect)
	w.pass(10 * ms)
	w.is("a", dead)
}

func TestLeadersThatLastASecondCannotKeepASilentMemberAlive(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.silence("a")
	for range 6 {
		w.elect()
		w.pass(time.Second)
	}
	w.is("a", dead)
	w.is("b", alive)
}

func TestSilentMemberIsNotAcknowledgedUntilHeardAgainCommits(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.silence("a")
	w.pass(time.Second)
	w.elect()
	if err := w.beat("a"); err != nil {
		t.Fatal(err)
	}
	if ok, err := w.detector.Acknowledge("a", w.epoch("a")); ok || err != nil {
		t.Errorf("before the commit: %v, %v", ok, err)
	}
	w.commit()
	if ok, _ := w.detector.Acknowledge("a", w.epoch("a")); !ok {
		t.Error("not acknowledged after the commit")
	}
}

func TestDecidedDeathExcludesAcknowledgement(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.silence("a")
	w.pass(4990 * ms)
	w.now += 10 * ms
	w.detector.Tick(w.now)
	w.detector.Judge()
	w.is("a", suspect)
	if err := w.beat("a"); !errors.Is(err, fault.StaleEpoch) {
		t.Errorf("got %v", err)
	}
}

func TestVerdictIsVoidInAnotherTermOrEpoch(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	for _, v := range [][2]uint64{{w.term + 1, w.epoch("a")}, {w.term, w.epoch("a") + 1}} {
		w.apply(&storepb.Command{Op: &storepb.Command_Verdicts{Verdicts: &storepb.Verdicts{Term: v[0],
			Verdicts: []*storepb.Verdict{{Kind: storepb.VerdictKind_VERDICT_KIND_DEAD, MemberId: "a", Epoch: v[1]}}}}})
		w.is("a", alive)
	}
}

func TestEvictionWaitsForTheLease(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.pass(time.Second)
	_ = w.refused(fault.StaleEpoch, func() Result { return w.evict("a", 99) })
	w.ok(w.evict("a", w.epoch("a")))
	if err := w.beat("a"); !errors.Is(err, fault.Evicted) {
		t.Errorf("got %v", err)
	}
	w.pass(4990 * ms)
	w.is("a", suspect)
	w.pass(10 * ms)
	w.is("a", dead)
	_ = w.refused(fault.Evicted, func() Result { return w.apply(registration("a", "g", "a", time.Second)) })
	w.ok(w.apply(registration("a", "g", "a new run", time.Second)))
}

func TestDigestIsSmallAndCarriesWhatMoved(t *testing.T) {
	w := newWorld(t)
	if w.digest() != nil {
		t.Error("an empty fleet has a digest")
	}
	for i := range 100 {
		w.join(fmt.Sprint("m", i))
	}
	w.pass(time.Minute)
	if d := w.digest(); len(d.Late)+len(d.Moved) != 0 {
		t.Errorf("a quiet fleet's digest is %v", d)
	}
	w.positions["m1"] = map[string]int64{"offset": 7}
	w.silence("m2")
	lastBeat := w.wall()
	w.pass(400 * ms)
	w.digest()
	state := w.machine.State()
	if got := state.Describe(w.member("m1")); got.Positions["offset"] != 7 || w.wall().Sub(got.LastHeard.AsTime()) != 250*ms {
		t.Errorf("m1 is %v", got)
	}
	if got := state.Describe(w.member("m2")).LastHeard.AsTime(); !got.Equal(lastBeat) {
		t.Errorf("m2 was last heard at %v, want %v", got, lastBeat)
	}
}

func TestIntervalFollowsTheLoadAndTheWayOfBeating(t *testing.T) {
	w := newWorld(t)
	w.config.MaxRate = 10
	w.elect()
	interval := func(id string) time.Duration { return w.member(id).HeartbeatInterval.AsDuration() }
	w.join("a", "b")
	if w.pass(time.Second); interval("a") != 200*ms {
		t.Errorf("within the rate: %v", interval("a"))
	}
	w.join("c", "d", "e")
	if w.pass(time.Second); interval("a") != 800*ms {
		t.Errorf("past the rate: %v", interval("a"))
	}
	got, _ := w.detector.Beat(w.now, Beat{ID: "a", Epoch: w.epoch("a"), Secret: SecretOf("a")})
	if w.commit(); got != 1250*ms || interval("a") != got {
		t.Errorf("a unary caller is told %v, and its record shows %v", got, interval("a"))
	}
}
