package leader

import (
	"errors"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
)

const (
	// tick is how often deadlines are looked at, and the most often that a round runs for streams' beats.
	tick           = 10 * time.Millisecond
	digestInterval = time.Second
)

// watch keeps the detector's time. It waits for each round itself, so that time in which beats
// could not be acknowledged counts against nobody. And it judges only after a round, which came
// through the network behind any beat that had arrived by the deadline.
func (t *Term) watch(behind func() bool) {
	ctx := t.raft.Context()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		t.mu.Lock()
		if t.detector.Tick(t.now()); behind() {
			t.detector.Behind()
		}
		due, idle, round := t.detector.Due(), t.detector.Idle(), t.round
		t.round = nil
		t.mu.Unlock()

		if (due || round != nil) && t.raft.Confirm(ctx) != nil {
			return
		}
		if round != nil {
			close(round)
		}
		if due {
			t.withDetector((*membership.Detector).Judge)
		}
		if t.vacancies.Load() {
			signal(t.clerkWake)
		}
		ticks := ticker.C
		if idle {
			ticks = nil
		}
		select {
		case <-ticks:
		case <-t.watchWake:
		case <-ctx.Done():
			return
		}
	}
}

// withDetector runs a function on the detector, and has what it decided committed.
func (t *Term) withDetector(use func(*membership.Detector)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if use(t.detector); t.detector.Decided() {
		signal(t.clerkWake)
	}
}

// clerk commits what the leader decides, one command at a time, which keeps verdicts in order.
func (t *Term) clerk() {
	digests := time.NewTicker(digestInterval)
	defer digests.Stop()
	var holdOver <-chan time.Time
	if t.hold > 0 {
		holdOver = time.After(t.hold)
	}
	var referee membership.Referee
	for {
		select {
		case <-t.clerkWake:
			t.commitVerdicts()
			t.commitJudgements(&referee)
		case <-digests.C:
			t.commitDigest()
		case <-holdOver:
			t.commit(&storepb.Command{Op: &storepb.Command_EndHold{EndHold: &storepb.EndHold{}}})
		case <-t.raft.Context().Done():
			return
		}
	}
}

func (t *Term) commitVerdicts() {
	batch := &storepb.Verdicts{Term: t.raft.Term()}
	t.withDetector(func(d *membership.Detector) { batch.Verdicts = d.Take(t.now(), time.Now()) })
	if len(batch.Verdicts) > 0 && t.commit(&storepb.Command{Op: &storepb.Command_Verdicts{Verdicts: batch}}) {
		t.withDetector(func(d *membership.Detector) { d.Committed(batch.Verdicts) })
	}
}

func (t *Term) commitJudgements(referee *membership.Referee) {
	batch := &storepb.Judgements{}
	t.replica.Read(func(m *membership.Machine) {
		t.withDetector(func(d *membership.Detector) { batch.Judgements = referee.Judge(t.now(), m, d) })
	})
	if len(batch.Judgements) > 0 {
		t.commit(&storepb.Command{Op: &storepb.Command_Judgements{Judgements: batch}})
	}
}

func (t *Term) commitDigest() {
	digest := &storepb.Command_Digest{}
	t.withDetector(func(d *membership.Detector) { digest.Digest = d.Digest(t.now(), time.Now()) })
	if digest.Digest != nil {
		t.commit(&storepb.Command{Capacity: t.detector.Capacity(), Op: digest})
	}
}

// commit reports true once the command is in the log, and false only if the spell is over. It
// waits out a full queue or a handover that may be called off.
func (t *Term) commit(c *storepb.Command) bool {
	ctx := t.raft.Context()
	for {
		_, err := Apply(ctx, t.raft, c, true)
		if err == nil {
			return true
		}
		if errors.Is(err, fault.UnknownOutcome) {
			<-ctx.Done() // Only the end of the spell cuts a command off.
		}
		select {
		case <-time.After(tick):
		case <-ctx.Done():
			return false
		}
	}
}
