package links

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// heartbeats commits each beat that reaches the upstream, and of those that fail only the first.
func (l *link) heartbeats(ctx context.Context) {
	u := l.newUpstream()
	defer u.close()
	ticker := time.NewTicker(l.settings.HeartbeatInterval.AsDuration())
	defer ticker.Stop()
	var behind backlog
	for ctx.Err() == nil {
		next := ticker.C
		if err := l.beat(ctx, u, &behind); err != nil {
			record, _ := l.stored()
			if condition := u.explain(err); condition.State != record.GetHeartbeatCondition().GetState() {
				l.note(ctx, &storepb.LinkWork{Work: &storepb.LinkWork_HeartbeatCondition{HeartbeatCondition: condition}})
			}
			next = time.After(firstPause) // Neither a long interval nor a short one suits an upstream in trouble.
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

func (l *link) beat(ctx context.Context, u *upstream, behind *backlog) error {
	record, _ := l.stored()
	if err := u.reach(ctx, record.GetUpstreamClusterId()); err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	sent := time.Now()
	answer, err := pb.NewClusterClient(u.client.Conn()).GetRevision(asking, &pb.GetRevisionRequest{})
	if err != nil {
		return err
	}
	now := time.Now()
	beat := &pb.LinkHeartbeat{Time: timestamppb.New(now), RoundTrip: durationpb.New(now.Sub(sent)), UpstreamRevision: answer.Revision}
	if l.settings.Mirror {
		_, progress := l.stored()
		passed := max(l.passed.Load(), progress.GetUpstreamRevision())
		beat.Lag, beat.LagTime = answer.Revision-min(passed, answer.Revision), durationpb.New(behind.add(now, answer.Revision, passed))
	}
	return l.commit(ctx, &storepb.LinkWork{UpstreamClusterId: u.client.ClusterID(), Work: &storepb.LinkWork_Heartbeat{Heartbeat: beat}})
}

// maxBacklog bounds a backlog. A full one keeps its oldest entries and its newest.
const maxBacklog = 1024

// A backlog holds, oldest first, the upstream's revisions that beats saw and the mirror has not passed.
type backlog []sighting

type sighting struct {
	at       time.Time
	revision uint64
}

// add notes a beat, and returns how long the mirror has been known to lack something.
func (b *backlog) add(now time.Time, revision, passed uint64) time.Duration {
	*b = slices.DeleteFunc(append((*b)[:min(len(*b), maxBacklog-1)], sighting{now, revision}), func(s sighting) bool { return s.revision <= passed })
	if len(*b) == 0 {
		return 0
	}
	return now.Sub((*b)[0].at)
}
