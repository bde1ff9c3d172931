package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

// itemSteps returns a function that lists the changes to items since it was last called.
func itemSteps(ctx context.Context, t *testing.T, c *client.Client) func() []*pb.ItemChange {
	cursor := must(reads(c).ListItems(ctx, &pb.ListItemsRequest{PageSize: 1}))(t).Cursor
	return func() (steps []*pb.ItemChange) {
		for more := true; more; {
			page := must(reads(c).Poll(ctx, &pb.PollRequest{Cursor: cursor, Wait: durationpb.New(0)}))(t)
			is(t, "a reset", page.Reset_, false)
			for _, change := range page.Changes {
				if change.Items != nil {
					steps = append(steps, change.Items)
				}
			}
			cursor, more = page.Cursor, page.More
		}
		return steps
	}
}

// itemsSent returns a function that counts the puts and drops since it was last called.
func itemsSent(ctx context.Context, t *testing.T, c *client.Client) func() int {
	steps := itemSteps(ctx, t, c)
	return func() (count int) {
		for _, step := range steps() {
			count += len(step.Put) + len(step.Drop)
		}
		return count
	}
}

func TestAnnounceDropUpdateAndReplace(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, m.Announce(ctx, items("b=1 a=1 c=1 a=2")...))
	ok(t, m.Drop(ctx, "c", "absent"))
	is(t, "items", served(ctx, t, c), "a=2 b=1")
	steps := itemSteps(ctx, t, c)
	ok(t, m.Update(ctx, items("d b=3"), []string{"a", "b"}))
	is(t, "steps of an update", len(steps()), 1)
	is(t, "items", served(ctx, t, c), "b=3 d")
	sent := itemsSent(ctx, t, c)
	ok(t, m.Replace(ctx, items("e=1 b=3 e=2")))
	is(t, "items", served(ctx, t, c), "b=3 e=2")
	is(t, "the size of the difference", sent(), 2)
	ok(t, m.Replace(ctx, nil))
	is(t, "items", served(ctx, t, c), "")
}

func TestABadItemRefusesTheWholeCall(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	fails(t, m.Announce(ctx, append(manyItems("k", 10_000), client.Item{})...), client.ErrInvalid, "key")
	fails(t, m.Replace(ctx, items("k big="+strings.Repeat("v", 16<<10+1))), client.ErrTooLarge, "16384")
	fails(t, m.Drop(ctx, "\xff"), client.ErrInvalid, "UTF-8")
	fails(t, m.Update(ctx, manyItems("k", 50_000), nil), client.ErrTooLarge, "4 MiB")
	is(t, "items", served(ctx, t, c), "")
}

func TestALargeSetIsSplitAndSorted(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m, set := must(c.Join(ctx, client.Member{ID: "a"}))(t), manyItems("k", 50_000)
	steps := itemSteps(ctx, t, c)
	ok(t, m.Announce(ctx, set...))
	var keys []string
	for _, step := range steps() {
		for _, it := range step.Put {
			keys = append(keys, it.Key)
		}
	}
	is(t, "items sent in order", len(keys) == len(set) && slices.IsSorted(keys), true)
	is(t, "items in a new view", must(cluster.Client().View(ctx))(t).State().ItemCount(), len(set))
	ok(t, m.Drop(ctx, keys[1:]...))
	is(t, "items", served(ctx, t, c), keys[0])
}

func TestConcurrentCallsShareRequests(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m, steps := must(c.Join(ctx, client.Member{ID: "a"}))(t), itemSteps(ctx, t, c)
	var callers errgroup.Group
	for i := range 200 {
		callers.Go(func() error {
			kept, passing := fmt.Sprint("kept", i), fmt.Sprint("passing", i)
			return errors.Join(m.Announce(ctx, items(passing)...), m.Update(ctx, items(kept), []string{passing}))
		})
	}
	ok(t, callers.Wait())
	all := served(ctx, t, c)
	is(t, "kept and passing items", fmt.Sprint(strings.Count(all, "kept"), strings.Count(all, "passing")), "200 0")
	is(t, "fewer steps than calls", len(steps()) < 400, true)
}

func TestConcurrentUpdatesStayAtomic(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	for range 10 {
		var callers errgroup.Group
		for i := range 16 {
			callers.Go(func() error { return m.Update(ctx, items(fmt.Sprint(i%2)), []string{fmt.Sprint(1 - i%2)}) })
		}
		ok(t, callers.Wait())
		is(t, "items left", len(strings.Fields(served(ctx, t, c))), 1)
	}
}

func TestOneCallersRefusalDoesNotFailTheOthers(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.MaxItems(100))
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	var results []<-chan error
	for i := range 100 {
		set := manyItems(fmt.Sprint(i), 1+i%2*100)
		results = append(results, inBackground(func() error { return m.Announce(ctx, set...) }))
	}
	for i, result := range results {
		if err := receive(t, result); i%2 == 0 {
			ok(t, err)
		} else {
			fails(t, err, client.ErrFull)
		}
	}
	is(t, "items", must(c.Status(ctx))(t).Items, 50)
}

func TestARestartedProcessRestoresTheSameSetByDigest(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	for _, size := range []int{3, 5000} {
		set := manyItems("k", size)
		restart := func(announce func(*client.Membership) error) (sent int) {
			m, count := must(c.Join(ctx, client.Member{ID: "a"}))(t), itemsSent(ctx, t, c)
			ok(t, announce(m))
			sent = count()
			ok(t, m.Replace(ctx, set))
			is(t, "items that the member did not know that it had", count(), 0)
			is(t, "dormant", record(ctx, t, c, "a").ItemsDormant, false)
			ok(t, m.Leave(ctx))
			return sent
		}
		is(t, "sent for another set", restart(func(m *client.Membership) error { return m.Announce(ctx, set...) }), size)
		slices.Reverse(set)
		is(t, "sent by Announce", restart(func(m *client.Membership) error { return m.Announce(ctx, set...) }), 0)
		is(t, "sent by Replace", restart(func(m *client.Membership) error { return m.Replace(ctx, set) }), 0)
		is(t, "items", must(c.Status(ctx))(t).Items, uint64(size))
	}
}

func TestAWriteThatWasSentIsCarriedThroughAndOneThatWasNotIsDropped(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(time.Minute))
	host := cluster.Host()
	c := host.Client(never)
	m := must(c.Join(ctx, client.Member{ID: "a", HeartbeatInterval: 15 * time.Second}))(t)
	host.CutOff()
	fails(t, m.Announce(brief(t, 500*time.Millisecond), items("sent")...), client.ErrUnknownOutcome)
	err := m.Announce(brief(t, 50*time.Millisecond), items("dropped")...)
	refusal, _ := errors.AsType[*client.Error](err)
	is(t, "the second write surely did not happen", refusal.NotApplied(), true)
	host.Reconnect()
	ok(t, m.Announce(ctx, items("then")...))
	is(t, "items", served(ctx, t, c), "sent then")
	ok(t, m.Replace(ctx, nil))
	is(t, "items", served(ctx, t, c), "")
}
