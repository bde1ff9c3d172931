package client_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func keys(v *client.View) string {
	var words []string
	for it := range v.Items("") {
		words = append(words, it.Key)
	}
	return strings.Join(words, " ")
}

// changing returns a change to the items of the member m, from "+put -drop ...".
func changing(revision uint64, text string) *pb.Change {
	c := &pb.Change{Revision: revision, Items: &pb.ItemChange{MemberId: "m"}}
	for word := range strings.FieldsSeq(text) {
		if word[0] == '+' {
			c.Items.Put = append(c.Items.Put, &pb.Item{Key: word[1:]})
		} else {
			c.Items.Drop = append(c.Items.Drop, word[1:])
		}
	}
	return c
}

func resetTo(revision uint64, text string) *pb.FetchResponse {
	page := pageAt(revision, changing(revision, text))
	page.Reset_, page.Changes[0].Members = true, []*pb.Member{{Id: "m", State: pb.MemberState_MEMBER_STATE_ALIVE}}
	return page
}

// itemChanges returns a function that gives the next change to items, as "+put -drop ...".
func itemChanges(t *testing.T, changes iter.Seq[*pb.Change]) func() string {
	next, stop := iter.Pull(changes)
	t.Cleanup(stop)
	return func() string {
		var words []string
		for len(words) == 0 {
			c, more := next()
			is(t, "another change", more, true)
			for _, it := range c.Items.GetPut() {
				words = append(words, "+"+it.Key)
			}
			for _, key := range c.Items.GetDrop() {
				words = append(words, "-"+key)
			}
		}
		return strings.Join(words, " ")
	}
}

// viewOf loads a view from a fake with the page, and returns the fetch that goes on.
func viewOf(ctx context.Context, t *testing.T, c *client.Client, node *fake, page *pb.FetchResponse) (v *client.View, f fetch) {
	done := inBackground(func() (err error) { v, err = c.View(ctx); return err })
	f = receive(t, node.fetches)
	ok(t, f.Send(page))
	ok(t, receive(t, done))
	return v, f
}

// Druid's client: errors, then full(s1), delta(s2), a reset to full(s3), and delta(s4).
func TestAViewSitsOutErrorsAndTakesAResetAsADifference(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	var v *client.View
	done := inBackground(func() (err error) { v, err = dial(t, node.address, never).View(ctx); return err })
	receive(t, node.fetches).end <- fault.Unreachable.Errorf("a send error")
	receive(t, node.fetches).end <- fault.Internal.Errorf("a server error")
	f := receive(t, node.fetches)
	ok(t, f.Send(resetTo(1, "+kept +s1")))
	ok(t, receive(t, done))
	next := itemChanges(t, v.Changes(ctx))
	is(t, "the contents", next(), "+kept +s1")
	ok(t, f.Send(pageAt(2, changing(2, "+s2"))))
	is(t, "a change", next(), "+s2")
	ok(t, f.Send(resetTo(3, "+kept +s3")))
	is(t, "what the reset adds", next(), "+s3")
	is(t, "what it takes away", next(), "-s1 -s2")
	ok(t, f.Send(pageAt(4, changing(4, "+s4"))))
	is(t, "a change", next(), "+s4")

	ok(t, f.Send(pageAt(5, changing(5, "+s4 -absent"))))
	ok(t, f.Send(pageAt(9)))
	ok(t, v.WaitFor(ctx, 9))
	f.end <- fault.Internal.Errorf("a server error")
	is(t, "the cursor after a bookmark and a failure", receive(t, node.fetches).Cursor, "9")
	is(t, "the items", keys(v), "kept s3 s4")
}

func TestAResetIsHiddenUntilItIsWholeAndMayBeginAgain(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	v, f := viewOf(ctx, t, dial(t, node.address, never), node, resetTo(1, "+old"))
	half := resetTo(5, "+abandoned")
	half.Partial = true
	ok(t, f.Send(half))
	f.end <- fault.NoQuorum.Errorf("out of touch")
	f = receive(t, node.fetches)
	is(t, "the view meanwhile", fmt.Sprint(keys(v), " ", v.Revision(), v.Stale()), "old 1 true")
	half = resetTo(6, "+first")
	half.Partial = true
	ok(t, f.Send(half))
	ok(t, f.Send(pageAt(6, changing(6, "+second"))))
	ok(t, v.WaitFor(ctx, 2))
	is(t, "the items", keys(v), "first second")
}

func TestAViewDoesNotGoBackAtANodeThatIsBehind(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	v, f := viewOf(ctx, t, dial(t, node.address, never), node, resetTo(10, "+new"))
	ok(t, f.Send(resetTo(4, "+old")))
	is(t, "the next cursor", receive(t, node.fetches).Cursor, "10")
	is(t, "the view", fmt.Sprint(keys(v), " ", v.Revision()), "new 10")
}

func TestASlowConsumerGetsADifferenceAndHoldsNobodyUp(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	v, f := viewOf(ctx, t, dial(t, node.address, never), node, resetTo(1, "+first"))
	next := itemChanges(t, v.Changes(ctx))
	is(t, "the contents", next(), "+first")
	revision := uint64(1)
	for range 20 {
		var changes []*pb.Change
		for range 500 {
			changes, revision = append(changes, changing(revision+1, "+passing"), changing(revision+2, "-passing")), revision+2
		}
		ok(t, f.Send(pageAt(revision, changes...)))
	}
	ok(t, f.Send(pageAt(revision+1, changing(revision+1, "+last"))))
	ok(t, v.WaitFor(ctx, revision+1))
	is(t, "the difference", next(), "+last")
}

func TestViewsOfOneFilterShareAFetchUntilTheLastIsClosed(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	c := dial(t, node.address, never)
	first, f := viewOf(ctx, t, c, node, resetTo(1, "+a"))
	second := must(c.View(ctx))(t)
	first.Close()
	first.Close()
	fails(t, first.WaitFor(ctx, 99), client.ErrClosed)
	ok(t, f.Send(pageAt(2, changing(2, "+b"))))
	ok(t, second.WaitFor(ctx, 2))
	second.Close()
	receive(t, f.Context().Done())
	is(t, "the items after Close", keys(second), "a b")
}

func TestAViewKeepsItsContentsAndIsStaleWhileTheControllersAreAway(t *testing.T) {
	ctx, cluster := start(t)
	m := must(cluster.Client().Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, m.Announce(ctx, items("k")...))
	host := cluster.Host()
	v := must(host.Client().View(ctx))(t)
	for _, fault := range []struct{ begin, end func() }{
		{func() { cluster.Stop() }, func() { cluster.Resume() }},
		{func() { host.CutOff() }, host.Reconnect},
	} {
		fault.begin()
		eventually(t, "the view was stale", v.Stale)
		is(t, "members that serve k", len(v.Serving("k")), 1)
		fails(t, v.WaitFor(brief(t, 50*time.Millisecond), v.Revision()+1), context.DeadlineExceeded)
		fault.end()
		eventually(t, "the view was fresh", func() bool { return !v.Stale() })
	}
}

func TestViewOptionsChooseAPartOfTheRecord(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	store, cache := must(c.Join(ctx, client.Member{ID: "s", Group: "store"}))(t), must(c.Join(ctx, client.Member{ID: "c", Group: "cache"}))(t)
	ok(t, store.Announce(ctx, items("x/1 y/1")...))
	ok(t, cache.Announce(ctx, items("x/2")...))
	primary := receive(t, lead(ctx, t, store, "x/job").turns)
	show := func(options ...client.ViewOption) string {
		v := must(c.View(ctx, options...))(t)
		return fmt.Sprintf("%d members, %d roles, items: %s", len(v.Members()), len(v.Roles()), keys(v))
	}
	is(t, "everything", show(), "2 members, 1 roles, items: x/1 x/2 y/1")
	is(t, "a group", show(client.Group("cache")), "1 members, 0 roles, items: x/2")
	is(t, "a prefix", show(client.Prefix("y/")), "2 members, 0 roles, items: y/1")
	is(t, "a kind", show(client.Kinds(client.KindRoles)), "0 members, 1 roles, items: ")

	v := must(c.View(ctx, client.Positions()))(t)
	ok(t, store.SetPositions(map[string]int64{"offset": 42}))
	eventually(t, "the view had the position", func() bool { return v.Member("s").Positions["offset"] == 42 })
	primary.finish <- nil
	ok(t, store.Leave(ctx))
	ok(t, v.WaitFor(ctx, store.Revision()))
	is(t, "the items without those retained", keys(v), "x/2")
}

func TestAMovedItemIsNeverMissingAndChangesRebuildTheView(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	from, to := must(c.Join(ctx, client.Member{ID: "a"}))(t), must(c.Join(ctx, client.Member{ID: "b"}))(t)
	ok(t, from.Announce(ctx, items("moving")...))
	v := must(cluster.Client().View(ctx))(t)
	done := inBackground(func() error {
		for range 100 {
			if err := to.Announce(ctx, items("moving")...); err != nil {
				return err
			}
			if err := from.Drop(ctx, "moving"); err != nil {
				return err
			}
			from, to = to, from
		}
		return to.Announce(ctx, items("the-end")...)
	})
	rebuilt, seen := membership.NewState(), false
	has := func(key string) bool { return len(slices.Collect(rebuilt.Items(key, client.Item{}))) > 0 }
	for change := range v.Changes(ctx) {
		rebuilt.Apply(change)
		is(t, "the item went missing", seen && !has("moving"), false)
		if seen = has("moving"); has("the-end") {
			break
		}
	}
	ok(t, receive(t, done))
	is(t, "the end was seen", has("the-end"), true)
}
