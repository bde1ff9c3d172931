package links

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// pagesAhead is how many pages may wait while a batch commits. Beyond it, the upstream waits.
const pagesAhead = 32

var errSilent = fault.Unreachable.Errorf("the upstream's feed has been silent for %v", silenceLimit)

func (l *link) mirror(ctx context.Context) {
	u := l.newUpstream()
	defer u.close()
	for pause := firstPause; ; {
		record, progress := l.stored()
		err := u.reach(ctx, record.GetUpstreamClusterId())
		if err == nil {
			err = l.copy(ctx, u.client, progress.GetCursor())
		}
		if _, progress = l.stored(); errors.Is(err, fault.Full) && progress.GetCursor() != "" && progress.StagedBatches == 0 {
			// The next change does not fit, but the upstream may have shrunk since it made that.
			err = l.copy(ctx, u.client, "")
		}
		if record, _ = l.stored(); record.GetMirrorCondition().GetState() != pb.LinkState_LINK_STATE_FULL {
			pause = firstPause
		}
		l.reportMirror(ctx, u.explain(err))
		if !sleep.For(ctx, pause) {
			return
		}
		pause = min(2*pause, lastPause)
	}
}

// reportMirror commits a condition if it is news, or if a stage has been left behind.
func (l *link) reportMirror(ctx context.Context, condition *pb.LinkCondition) {
	if record, progress := l.stored(); condition.State != record.GetMirrorCondition().GetState() || progress.GetStagedBatches() > 0 {
		l.note(ctx, &storepb.LinkWork{Work: &storepb.LinkWork_MirrorCondition{MirrorCondition: condition}})
	}
}

// copy commits the upstream's feed from a cursor on, until something fails. One goroutine fetches
// while this one commits, and a batch is whatever arrived while the last one was committing.
func (l *link) copy(ctx context.Context, upstream *client.Client, cursor string) error {
	var fetch sync.WaitGroup
	defer fetch.Wait()
	fetching, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	pages := make(chan *pb.FetchResponse, pagesAhead)
	fetch.Go(func() {
		stop(upstream.Follow(fetching, &pb.Filter{Groups: l.settings.Groups}, cursor, func(page *pb.FetchResponse) error {
			select {
			case pages <- page:
			case <-fetching.Done():
			}
			return fetching.Err()
		}))
	})

	_, progress := l.stored()
	b := batcher{after: progress.GetCursor()}
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for ; ; silence.Reset(silenceLimit) {
		select {
		case page := <-pages:
			for b.add(page) && len(pages) > 0 {
				page = <-pages
			}
		case <-silence.C:
			return errSilent
		case <-fetching.Done():
			return context.Cause(fetching)
		}
		last := b.last
		for _, batch := range b.take() {
			if err := l.commit(ctx, &storepb.LinkWork{UpstreamClusterId: upstream.ClusterID(), Work: &storepb.LinkWork_Batch{Batch: batch}}); err != nil {
				return err
			}
		}
		if !last.Partial {
			l.passed.Store(last.Revision)
			l.reportMirror(ctx, &pb.LinkCondition{State: pb.LinkState_LINK_STATE_LIVE})
		}
	}
}
