package httpapi

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// hostAlive plays a host's beats, which arrive at the given times, to the leader's detector.
func hostAlive(t *testing.T, missed int, arrivals []time.Duration, end time.Duration) bool {
	member := &pb.Member{Id: "a:8088", Epoch: 1, State: pb.MemberState_MEMBER_STATE_ALIVE,
		SessionTimeout: durationpb.New(5 * time.Second), HeartbeatInterval: durationpb.New(100 * time.Millisecond)}
	secret := membership.SecretOf(ksqlIncarnation)
	detector := membership.NewDetector(membership.DetectorConfig{Interval: time.Second, MaxRate: 1, Missed: missed, Received: 2}, 0)
	alive := false
	for now := time.Duration(0); now <= end; now += time.Millisecond {
		detector.Tick(now)
		if now == arrivals[0] {
			detector.Observe(now, membership.Standing{Member: member, Secret: secret, IntervalNamed: true})
			alive = true
		} else if slices.Contains(arrivals, now) {
			if _, err := detector.Beat(now, membership.Beat{ID: member.Id, Epoch: 1, Secret: secret}); err != nil {
				t.Fatal(err)
			}
		}
		detector.Judge()
		for _, v := range detector.Take(now, time.Time{}) {
			alive = v.Kind == storepb.VerdictKind_VERDICT_KIND_ALIVE || alive && v.Kind != storepb.VerdictKind_VERDICT_KIND_SUSPECT
		}
	}
	return alive
}

// The cases are those by which ksqlDB's own detector is known, in intervals of 100 ms.
func TestVerdictsOnKsqlDBsCases(t *testing.T) {
	for name, c := range map[string]struct {
		missed int
		beats  []time.Duration
		endMs  int
		alive  bool
	}{
		"every beat":                            {2, []time.Duration{0, 1, 2, 3, 4, 5}, 500, true},
		"every other beat":                      {2, []time.Duration{0, 2, 4, 6, 8, 10}, 1000, true},
		"one beat, within the threshold":        {2, []time.Duration{8}, 999, true},
		"silent at the end":                     {2, []time.Duration{0, 2, 4, 6, 7}, 1000, false},
		"within a long gap":                     {2, []time.Duration{0, 1, 2, 3, 4, 9, 10}, 800, false},
		"two in a row after a long gap":         {2, []time.Duration{0, 1, 2, 3, 4, 9, 10}, 1000, true},
		"one beat after a long gap":             {2, []time.Duration{0, 9}, 1000, false},
		"stricter: lone beats do not revive":    {2, []time.Duration{0, 2, 5, 8}, 900, false},
		"a first beat registers":                {2, []time.Duration{10}, 1000, true},
		"default threshold, just within":        {3, []time.Duration{0}, 299, true},
		"default threshold, just past":          {3, []time.Duration{0}, 301, false},
		"default threshold, back on two in row": {3, []time.Duration{0, 20, 21}, 2100, true},
	} {
		for i := range c.beats {
			c.beats[i] *= 100 * time.Millisecond
		}
		if got := hostAlive(t, c.missed, c.beats, time.Duration(c.endMs)*time.Millisecond); got != c.alive {
			t.Errorf("%s: alive is %v", name, got)
		}
	}
}
