package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// follow returns the revisions of the pages that Follow delivers.
func follow(ctx context.Context, t *testing.T, c *client.Client) <-chan uint64 {
	ctx, cancel := context.WithCancel(ctx)
	revisions := make(chan uint64, 16)
	done := inBackground(func() error {
		return c.Follow(ctx, nil, "", func(page *pb.FetchResponse) error { revisions <- page.Revision; return nil })
	})
	t.Cleanup(func() { cancel(); fails(t, <-done, context.Canceled) })
	return revisions
}

func pageAt(revision uint64, changes ...*pb.Change) *pb.FetchResponse {
	return &pb.FetchResponse{Cursor: strconv.FormatUint(revision, 10), Revision: revision, Changes: changes}
}

// pair returns two voters, and the first fetch that either gets, with the other voter.
func pair(t *testing.T, connect func(address string)) (first fetch, other *fake) {
	a, b := newFake(t, 1), newFake(t, 2)
	a.follows(a, 5, a, b)
	b.follows(a, 5, a, b)
	connect(a.address)
	select {
	case first = <-a.fetches:
		return first, b
	case first = <-b.fetches:
	case <-time.After(patience):
		t.Fatal("nothing was fetched")
	}
	return first, a
}

func TestAFailedFetchGoesOnAtAnotherNodeFromItsCursor(t *testing.T) {
	ctx := begin(t)
	var revisions <-chan uint64
	first, other := pair(t, func(address string) { revisions = follow(ctx, t, dial(t, address, never)) })
	is(t, "the first cursor", first.Cursor, "")
	ok(t, first.Send(pageAt(7)))
	is(t, "revision", receive(t, revisions), 7)
	first.end <- fault.NoQuorum.Errorf("out of touch")
	is(t, "the cursor at the other node", receive(t, other.fetches).Cursor, "7")
}

func TestASilentFetchIsAbandonedBeforeAnotherIsSent(t *testing.T) {
	ctx := begin(t)
	var revisions <-chan uint64
	first, other := pair(t, func(address string) { revisions = follow(ctx, t, dial(t, address)) })
	second := receive(t, other.fetches)
	_ = first.Send(pageAt(1)) // The same page twice: the late one must be dropped.
	ok(t, second.Send(pageAt(1)))
	ok(t, second.Send(pageAt(2)))
	is(t, "the pages", fmt.Sprint(receive(t, revisions), receive(t, revisions)), "1 2")
	receive(t, first.Context().Done())
}

func TestASlowConsumerDoesNotTimeItsFetchOut(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	enough := errors.New("enough")
	done := inBackground(func() error {
		return dial(t, node.address, client.WithRequestTimeout(time.Second)).Follow(ctx, nil, "", func(page *pb.FetchResponse) error {
			if page.Revision == 2 {
				return enough
			}
			time.Sleep(1200 * time.Millisecond)
			return nil
		})
	})
	f := receive(t, node.fetches)
	ok(t, f.Send(pageAt(1)))
	ok(t, f.Send(pageAt(2)))
	fails(t, receive(t, done), enough)
}

func TestFollowEndsAtAFinalRefusal(t *testing.T) {
	ctx, cluster := start(t)
	c, ignore := cluster.Client(), func(*pb.FetchResponse) error { return nil }
	fails(t, c.Follow(ctx, nil, "nonsense", ignore), client.ErrInvalid, "cursor")
	fails(t, c.Follow(ctx, &pb.Filter{Kinds: []client.Kind{99}}, "", ignore), client.ErrInvalid, "kind")
}
