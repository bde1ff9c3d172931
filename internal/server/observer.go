package server

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/internal/rounds"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// observerSilence is how long an observer goes without a page before its copy counts as stale.
const observerSilence = 3 * bookmarkInterval

// An observer keeps a copy of the record by following a voter's feed.
type observer struct {
	upstream *client.Client
	feed     *feed.Feed
	timeout  time.Duration
	ctx      context.Context
	stop     context.CancelFunc

	// changed is signalled when loaded or current changes.
	changed         chan<- struct{}
	loaded, current atomic.Bool
	heardAt         atomic.Pointer[time.Time]

	// Reads share questions to the leader. confirmed is its latest answer.
	questions *rounds.Rounds
	confirmed atomic.Uint64
}

func newObserver(ctx context.Context, upstream *client.Client, settings config.Settings, changed chan<- struct{}) *observer {
	o := &observer{upstream: upstream, timeout: settings.RequestTimeout, changed: changed, questions: rounds.New(),
		feed: feed.New(settings.NodeID, membership.NewState(), settings.FeedBytes)}
	o.ctx, o.stop = context.WithCancel(ctx)
	return o
}

// follow copies the feed until the observer is stopped.
func (o *observer) follow(log *slog.Logger) {
	var cursor string
	var staged *membership.State
	apply := func(page *pb.FetchResponse) error {
		if page.Reset_ {
			staged = membership.NewState()
		}
		if staged == nil {
			o.feed.Write(func(state *membership.State, publish func(*pb.Change)) { applyPage(state, page, publish) })
		} else if applyPage(staged, page, func(*pb.Change) {}); !page.Partial {
			o.feed.Replace(func() *membership.State { return staged })
			staged = nil
		}
		if cursor = page.Cursor; staged == nil {
			o.heardAt.Store(new(time.Now()))
			o.loaded.Store(true)
			o.setCurrent(true)
		}
		return nil
	}
	for {
		err := o.upstream.Follow(o.ctx, membership.Filter{Kinds: membership.NodeKinds}.Proto(), cursor, apply)
		if o.ctx.Err() != nil || errors.Is(err, client.ErrClosed) {
			return
		}
		log.Error("cannot follow the feed", "err", err)
		select {
		case <-time.After(o.timeout):
		case <-o.ctx.Done():
		}
	}
}

func applyPage(state *membership.State, page *pb.FetchResponse, publish func(*pb.Change)) {
	for _, c := range page.Changes {
		state.Apply(c)
		publish(c)
	}
	state.Advance(page.Revision)
}

func (o *observer) setCurrent(current bool) {
	if o.current.Swap(current) != current {
		select {
		case o.changed <- struct{}{}:
		default:
		}
	}
}

// checkStale notes that not even a bookmark has come for too long.
func (o *observer) checkStale(now time.Time) {
	if heard := o.heardAt.Load(); heard != nil && now.Sub(*heard) > observerSilence {
		o.setCurrent(false)
	}
}

// barrier returns when the copy has reached a revision that the leader confirmed after the call.
func (o *observer) barrier(ctx context.Context) error {
	if err := o.questions.Join(ctx); err != nil {
		return err
	}
	return o.feed.WaitFor(ctx, o.confirmed.Load())
}

// ask puts the barriers' questions to the leader until the observer is stopped.
func (o *observer) ask() {
	o.questions.Serve(o.ctx, func() error {
		ctx, cancel := context.WithTimeout(rpc.WithOrigin(o.ctx, rpc.Origin{Hops: observerHops, Vital: true}), o.timeout)
		defer cancel()
		answer, err := pb.NewClusterClient(o.upstream.Conn()).GetRevision(ctx, &pb.GetRevisionRequest{})
		if err == nil {
			o.confirmed.Store(answer.Revision)
		}
		return err
	})
}
