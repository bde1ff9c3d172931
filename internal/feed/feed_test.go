package feed

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

var (
	history  = NewHistory("cluster", "first")
	standard = membership.Filter{Kinds: membership.DefaultKinds}
	start    = time.Unix(1_700_000_000, 0)
)

func add(f *Feed, changes ...*pb.Change) {
	f.Write(func(state *membership.State, publish func(*pb.Change)) {
		for _, c := range changes {
			c.Revision = state.Revision() + 1
			state.Apply(c)
			publish(c)
		}
	})
}

func joined(id, group string) *pb.Change {
	return &pb.Change{Members: []*pb.Member{{Id: id, Group: group, State: pb.MemberState_MEMBER_STATE_ALIVE}},
		Events: []*pb.Event{{MemberId: id, Group: group}}}
}

// holding returns a feed that has had some changes, and whose ring has room for only so many.
func holding(room, changes int) *Feed {
	sample := joined("m0", "g")
	sample.Revision = 1
	f := New(1, membership.NewState(), room*(entryBytes+proto.Size(sample)))
	for i := range changes {
		add(f, joined(fmt.Sprint("m", i), "g"))
	}
	return f
}

func at(revision uint64) Cursor {
	return Cursor{History: history, Revision: revision, Filter: standard}
}

// received is a page as it arrives at the other end of a connection.
func received(t *testing.T, p Page) *pb.FetchResponse {
	t.Helper()
	encoded, err := proto.Marshal(p.Wire())
	response := &pb.FetchResponse{}
	if err := errors.Join(err, proto.Unmarshal(encoded, response)); err != nil {
		t.Fatal(err)
	}
	if decoded, err := p.Decoded(); err != nil || !proto.Equal(decoded, response) {
		t.Fatalf("a long poll gets %v (%v), and a stream %v", decoded, err, response)
	}
	return response
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// The cases are those of Druid's ChangeRequestHistory. Its hash is our history; and as a cursor
// needs no entry of its own here, a ring of n serves n changes where Druid's serves n-1.
func TestChangesOrReset(t *testing.T) {
	const reset = -1
	restored := at(1)
	restored.History = NewHistory("cluster", "before a restore")
	for name, c := range map[string]struct {
		feed *Feed
		from Cursor
		want int
	}{
		"one change":                    {holding(9, 1), at(0), 1},
		"the second of two":             {holding(9, 2), at(1), 1},
		"both of two":                   {holding(9, 2), at(0), 2},
		"nothing new":                   {holding(9, 2), at(2), 0},
		"truncated, from 0":             {holding(1, 4), at(0), reset},
		"truncated, from 2":             {holding(1, 4), at(2), reset},
		"truncated, from 3":             {holding(1, 4), at(3), 1},
		"the last two of four":          {holding(2, 4), at(2), 2},
		"no cursor":                     {holding(9, 2), Cursor{Filter: standard}, reset},
		"another history, empty":        {holding(9, 0), restored, reset},
		"another history, same counter": {holding(9, 1), restored, reset},
		"another history, behind":       {holding(9, 4), restored, reset},
	} {
		page := received(t, c.feed.Next(c.from, history, start))
		got, members := len(page.Changes), int(c.feed.Revision())
		if page.Reset_ {
			got, members = reset, len(page.Changes[0].Members)
		}
		if got != c.want || page.Revision != c.feed.Revision() || page.More || page.Partial || members != int(c.feed.Revision()) {
			t.Errorf("%s: got %v", name, page)
		}
	}
}

func TestChangeWakesOnlyTheReadersThatItConcerns(t *testing.T) {
	f := holding(9, 1)
	waiting := func(filter membership.Filter) <-chan struct{} { return f.Changed(Cursor{Revision: 1, Filter: filter}) }
	all, mine := waiting(standard), waiting(membership.Filter{Kinds: membership.DefaultKinds, Groups: []string{"h"}})
	other, roles := waiting(membership.Filter{Kinds: membership.DefaultKinds, Groups: []string{"g"}}), waiting(membership.Filter{Kinds: membership.KindRoles})
	if add(f); isClosed(all) {
		t.Error("an empty batch woke a reader")
	}
	add(f, joined("x", "h"))
	if !isClosed(all) || !isClosed(mine) || isClosed(other) || isClosed(roles) {
		t.Errorf("woken: %v %v %v %v", isClosed(all), isClosed(mine), isClosed(other), isClosed(roles))
	}
	if !isClosed(waiting(standard)) {
		t.Error("a reader that is behind was made to wait")
	}
}

func TestPagesHoldExactlyWhatTheFilterSelects(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	f := New(1, membership.NewState(), 1<<20)
	var changes []*pb.Change
	for range 500 {
		c, group, name := &pb.Change{}, pick("", "g", "h"), pick("x/1", "y/1")
		for range 1 + random.IntN(2) {
			switch random.IntN(7) {
			case 0:
				c.Members = append(c.Members, &pb.Member{Id: group + "m", Group: pick(group, group, "g")})
			case 1:
				c.RemovedMembers = append(c.RemovedMembers, &pb.RemovedMember{Id: group + "m", Group: group})
			case 2:
				c.Items = &pb.ItemChange{MemberId: group + "m", Group: group, Put: []*pb.Item{{Key: name}}}
			case 3:
				c.Roles = []*pb.Role{{Name: name, Groups: []string{group, "h"}[:random.IntN(3)], Candidates: []*pb.Candidate{{MemberId: pick("a", "b")}}}}
			case 4:
				c.RemovedRoles, c.Withdrawals = []string{name}, []*pb.Withdrawal{{Role: name, MemberId: pick("a", "b")}}
			case 5:
				c.Heartbeats = &pb.HeartbeatDigest{Moved: []*pb.Heard{{Group: group}}}
			case 6:
				c.Events = []*pb.Event{{Group: group}}
			}
		}
		changes = append(changes, c)
	}
	add(f, changes...)
	for _, filter := range []membership.Filter{standard, {Kinds: membership.AllKinds}, {Kinds: membership.AllKinds, Groups: []string{"g"}},
		{Kinds: membership.DefaultKinds, Groups: []string{"g", "h"}, Prefix: "x"}, {Kinds: membership.KindRoles, Candidate: "a"}, {Kinds: membership.KindEvents}} {
		got := received(t, f.Next(Cursor{History: history, Filter: filter}, history, start)).Changes
		var want []*pb.Change
		for _, c := range changes {
			if chosen := filter.Select(c); chosen != nil {
				want = append(want, chosen)
			}
		}
		if len(want) == 0 || !slices.EqualFunc(got, want, func(a, b *pb.Change) bool { a.Withdrawals = nil; return proto.Equal(a, b) }) {
			t.Errorf("%+v: got %d changes, want %d", filter, len(got), len(want))
		}
	}
}

func largeFeed() *Feed {
	f := New(1, membership.NewState(), 64<<10)
	add(f, joined("m", "g"))
	for i := range 1000 {
		add(f, announced(fmt.Sprint(i)))
	}
	return f
}

func announced(key string) *pb.Change {
	return &pb.Change{Items: &pb.ItemChange{MemberId: "m", Group: "g", Put: []*pb.Item{{Key: key, Value: strings.Repeat("v", 1000), MemberId: "m"}}}}
}

func TestOneResetThenChangesEvenWhileWritesOutrunTheRing(t *testing.T) {
	f := largeFeed()
	f.Next(at(1), history, start) // Another reader's reset, whose state this one will share.
	add(f, announced("between the two"))
	needed, view, resets := f.Revision(), membership.NewState(), 0
	for c, pages := at(1), 0; pages == 0 || c.Revision < f.Revision() || c.partial(); pages++ {
		page := f.Next(c, history, start)
		if page.Reset {
			resets++
		}
		for _, change := range received(t, page).Changes {
			view.Apply(change)
		}
		if c = page.Cursor; !c.partial() && c.Revision < needed {
			t.Fatalf("the reset is complete at %d, before %d", c.Revision, needed)
		}
		for i := 0; c.Pin != nil && i < 100; i++ {
			add(f, announced(fmt.Sprint(pages, "/", i)))
		}
	}
	if resets != 1 || view.ItemCount() != f.Freeze().ItemCount() || len(f.resets.list) != 1 {
		t.Errorf("%d resets and %d pins gave %d of %d items", resets, len(f.resets.list), view.ItemCount(), f.Freeze().ItemCount())
	}
}

func TestReaderThatStopsReadingCostsNothingForLong(t *testing.T) {
	f := largeFeed()
	stuck := f.Next(at(1), history, start).Cursor
	for i := range 5000 {
		if add(f, announced(fmt.Sprint(i%1000))); f.ring.bytes > stretch*f.ring.limit {
			t.Fatalf("the ring holds %d bytes", f.ring.bytes)
		}
	}
	later := start.Add(PinLifetime + time.Second)
	if f.Sweep(later); len(f.resets.list) > 0 || f.ring.bytes+f.ring.dropped > f.ring.limit*5/4 {
		t.Errorf("%d pins and %d bytes are left", len(f.resets.list), f.ring.bytes+f.ring.dropped)
	}
	if !f.Next(stuck, history, later).Reset {
		t.Error("the reader was not told to begin again")
	}
}

func TestInstalledSnapshotResetsReadersThatWereBehindIt(t *testing.T) {
	f := holding(9, 2)
	waiting := f.Changed(at(2))
	f.Replace(func() *membership.State { return holding(9, 5).Freeze() })
	if page := f.Next(at(2), history, start); !isClosed(waiting) || !page.Reset || page.Cursor.Revision != 5 {
		t.Errorf("got %+v", page)
	}
	if f.Next(at(5), history, start).Reset {
		t.Error("a reader at the snapshot's revision was reset")
	}
}

func TestPinsAreCapped(t *testing.T) {
	f := holding(9, 0)
	for i := range maxPins + 1 {
		add(f, joined(fmt.Sprint(i), "g"))
		f.KeepListing(f.Freeze(), start.Add(time.Duration(i)))
	}
	if len(f.listings.list) != maxPins || f.Listing(1, start) != nil || f.Listing(2, start).MemberCount() != 2 {
		t.Errorf("%d pins", len(f.listings.list))
	}
}

func TestCursorIsBoundToItsClusterAndFilter(t *testing.T) {
	cursor := Cursor{History: history, Revision: 7, Filter: membership.Filter{Kinds: membership.DefaultKinds, Groups: []string{"g"}}}.String()
	if got, err := Open(" "+cursor+"\n", nil, history); err != nil || got.Revision != 7 || !slices.Equal(got.Filter.Groups, []string{"g"}) {
		t.Errorf("without a filter: %+v, %v", got, err)
	}
	if got, err := Open(cursor, &pb.Filter{Groups: []string{"g"}, Prefix: "p"}, history); err != nil || got.Filter.Prefix != "p" {
		t.Errorf("narrowed: %+v, %v", got, err)
	}
	for _, wider := range []*pb.Filter{{Groups: []string{"h"}}, {Prefix: "p"}, {Groups: []string{"g"}, Kinds: []pb.ChangeKind{pb.ChangeKind_CHANGE_KIND_EVENTS}}} {
		if _, err := Open(cursor, wider, history); !errors.Is(err, fault.Invalid) {
			t.Errorf("%v: got %v", wider, err)
		}
	}
	if _, err := Open(cursor, nil, NewHistory("another", "first")); !errors.Is(err, fault.WrongCluster) {
		t.Errorf("another cluster: %v", err)
	}
	for cut := 1; cut < len(cursor); cut++ {
		if _, err := Open(cursor[:cut], nil, history); !errors.Is(err, fault.Invalid) {
			t.Errorf("cut at %d: %v", cut, err)
		}
	}
}

func FuzzCursor(f *testing.F) {
	f.Add(at(3).String())
	f.Add(Cursor{History: history, Revision: 4, Target: 4, Pin: &storepb.Pin{Section: 2, Key: "k"},
		Filter: membership.Filter{Kinds: membership.AllKinds, Groups: []string{"g"}, Prefix: "p"}}.String())
	feed := holding(2, 4)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := ParseCursor("cursor", text, history)
		if err != nil {
			return
		}
		if again, err := ParseCursor("cursor", c.String(), history); err != nil || again.String() != c.String() {
			t.Errorf("%+v came back as %+v, %v", c, again, err)
		}
		received(t, feed.Next(c, history, start))
	})
}
