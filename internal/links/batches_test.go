package links

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

var (
	eastHistory, westHistory = feed.NewHistory("east", "first"), feed.NewHistory("west", "first")
	standard                 = membership.Filter{Kinds: membership.DefaultKinds}
)

// A reader keeps a state by a feed's pages.
type reader struct {
	cursor          feed.Cursor
	state           *membership.State
	resets, changes int
}

func (r *reader) catchUp(t *testing.T, f *feed.Feed, history feed.History, each func(*pb.FetchResponse)) {
	t.Helper()
	for more := true; more; {
		page := f.Next(r.cursor, history, time.Now())
		wire, err := page.Decoded()
		if err != nil || page.Err != nil {
			t.Fatal(err, page.Err)
		}
		if wire.Reset_ {
			r.state, r.resets = membership.NewState(), r.resets+1
		}
		for _, c := range wire.Changes {
			r.state.Apply(proto.CloneOf(c))
		}
		if r.cursor, r.changes, more = page.Cursor, r.changes+len(wire.Changes), wire.More; each != nil {
			each(wire)
		}
	}
}

// A pair is an upstream's feed and a replica that mirrors it, with no network in between.
type pair struct {
	t    *testing.T
	east *feed.Feed
	west *replica.Replica
	link reader
	batcher
	// committed is called after each batch.
	committed func()
}

func newPair(t *testing.T, westFeedBytes int) *pair {
	p := &pair{t: t, east: feed.New(1, membership.NewState(), 64<<20), west: replica.New(1, westFeedBytes), committed: func() {}}
	p.link.cursor.Filter = standard
	p.apply(&storepb.Command{Op: &storepb.Command_SetLink{SetLink: &pb.SetLinkRequest{Name: "up", Upstream: "east:1"}}})
	p.write(&pb.Change{Members: []*pb.Member{{Id: strings.Repeat("m", membership.MaxNameBytes)}}})
	return p
}

func (p *pair) apply(c *storepb.Command) {
	p.t.Helper()
	encoded, _ := proto.Marshal(c)
	results, err := p.west.Apply(1, [][]byte{encoded})
	if err != nil || len(encoded) > raftnode.MaxCommandBytes || results[0].(*membership.Result).Err != nil {
		p.t.Fatalf("a command of %d bytes gave %+v, %v", len(encoded), results[0], err)
	}
}

func (p *pair) write(c *pb.Change) {
	p.east.Write(func(state *membership.State, publish func(*pb.Change)) {
		c.Revision = state.Revision() + 1
		state.Apply(c)
		publish(c)
	})
}

func (p *pair) announce(from, count int) {
	items := &pb.ItemChange{MemberId: strings.Repeat("m", membership.MaxNameBytes)}
	for i := range count {
		items.Put = append(items.Put, &pb.Item{Key: fmt.Sprint(from + i), MemberId: items.MemberId})
	}
	p.write(&pb.Change{Items: items})
}

func (p *pair) mirror() {
	p.link.catchUp(p.t, p.east, eastHistory, func(page *pb.FetchResponse) {
		if p.add(page) && page.More {
			return
		}
		for _, b := range p.take() {
			p.apply(&storepb.Command{Op: &storepb.Command_LinkWork{LinkWork: &storepb.LinkWork{
				Name: "up", SettingsRevision: 1, UpstreamClusterId: "east", Work: &storepb.LinkWork_Batch{Batch: b}}}})
			p.committed()
		}
	})
}

func (p *pair) wantEqual(who string, state *membership.State) {
	p.t.Helper()
	for c := range membership.Diff(state.Freeze(), p.east.Freeze()) {
		p.t.Fatalf("%s differs from the upstream by %.200v", who, c)
	}
}

func TestLargeChangesAndResetsAreBoundedAndNeverSeenInPart(t *testing.T) {
	p := newPair(t, 64<<20)
	p.mirror()
	mirrored := reader{cursor: feed.Cursor{Filter: membership.Filter{Kinds: membership.DefaultKinds, Link: "up"}}}
	own := reader{cursor: feed.Cursor{Filter: standard}}
	var seen []string
	p.committed = func() {
		mirrored.catchUp(t, p.west.Feed(), westHistory, nil)
		own.catchUp(t, p.west.Feed(), westHistory, nil)
		seen = slices.Compact(append(seen, fmt.Sprint(mirrored.state.ItemCount(), " ", mirrored.state.RoleCount(), " ", mirrored.resets)))
	}
	p.committed()

	p.announce(0, 25_000) // Over 6 MiB in the feed, where each item names its member.
	p.mirror()
	huge := &pb.Change{}
	for i := range 100 {
		huge.Roles = append(huge.Roles, &pb.Role{Name: fmt.Sprint(i)})
		huge.RoleData = append(huge.RoleData, &pb.RoleData{Role: fmt.Sprint(i), Data: strings.Repeat("d", membership.MaxRoleDataBytes)})
	}
	p.write(huge)
	p.mirror()
	p.announce(25_000, 1)
	p.link.cursor = feed.Cursor{Filter: standard}
	count, check := 0, p.committed
	p.committed = func() {
		if check(); count == 0 {
			p.announce(25_001, 1)
		}
		if count++; count == 5 { // An observer that begins in the middle of the stage must end up the same.
			observer := &reader{cursor: feed.Cursor{Filter: membership.Filter{Kinds: membership.NodeKinds}}}
			observer.catchUp(t, p.west.Feed(), westHistory, nil)
			t.Cleanup(func() {
				observer.catchUp(t, p.west.Feed(), westHistory, nil)
				p.wantEqual("an observer's mirror", observer.state.Link("up").Mirror)
			})
		}
	}
	p.mirror()
	if want := []string{"0 0 1", "25000 0 1", "25000 100 2", "25002 100 3"}; !slices.Equal(seen, want) || count < 5 {
		t.Errorf("after %d batches the reader had these items, roles and resets: %q, want %q", count, seen, want)
	}
	p.wantEqual("a reader of the mirror", mirrored.state)
	if own.resets != 1 || own.changes != 1 {
		t.Errorf("a reader of the cluster's own record got %d resets and %d changes, want its first chunk only", own.resets, own.changes)
	}
}

func TestTranslatedCursorsAtTheEdges(t *testing.T) {
	p := newPair(t, 16<<10)
	move := func(at feed.Cursor) *reader {
		at.Filter = standard
		cursor, _, err := feed.Translate(p.west.Feed().Freeze(), westHistory, "up", at.String())
		if err == nil {
			cursor, err = feed.Open(cursor.String(), nil, westHistory)
		}
		if err != nil {
			t.Fatal(err)
		}
		return &reader{cursor: cursor, state: membership.NewState()}
	}
	want := func(what string, r *reader, resets, changes int) {
		t.Helper()
		if r.catchUp(t, p.west.Feed(), westHistory, nil); r.resets != resets || r.changes != changes {
			t.Errorf("a reader %s got %d resets and %d changes, want %d and %d", what, r.resets, r.changes, resets, changes)
		}
	}
	at := func(revision uint64) feed.Cursor { return feed.Cursor{History: eastHistory, Revision: revision} }
	p.announce(0, 1)
	p.mirror()
	want("from before the first checkpoint", move(at(1)), 1, 1)
	want("in the middle of a reset", move(feed.Cursor{History: eastHistory, Revision: 2, Pin: &storepb.Pin{}}), 1, 1)
	want("from an earlier history", move(feed.Cursor{History: feed.NewHistory("east", "earlier"), Revision: 2}), 1, 1)
	for i := range 98 {
		p.announce(i, 1)
		p.mirror()
	}
	want("whose checkpoint has left the ring", move(at(97)), 0, 3)
	want("whose own place has left the ring", move(at(3)), 1, 1)

	ahead := move(at(102))
	p.announce(0, 1)
	p.link.cursor = feed.Cursor{Filter: standard}
	p.east.Sweep(time.Now().Add(time.Hour))
	p.mirror()
	want("that is ahead of a mirror which has been reset", ahead, 0, 0)
	p.announce(0, 1)
	p.announce(0, 1)
	p.mirror()
	want("that the mirror has overtaken", ahead, 0, 1)

	later := feed.Cursor{History: feed.NewHistory("east", "later"), Revision: 1 << 50, Filter: standard}
	if _, _, err := feed.Translate(p.west.Feed().Freeze(), westHistory, "up", later.String()); fault.From(err) == nil || fault.From(err).Reason != fault.NoMirror {
		t.Errorf("a cursor of a history that the mirror has yet to reach gave %v", err)
	}
}

func TestLagTimeIsTheAgeOfTheOldestRevisionLacked(t *testing.T) {
	var b backlog
	for second, row := range []struct{ revision, passed, want uint64 }{{10, 10, 0}, {20, 15, 0}, {30, 15, 1}, {40, 19, 2}, {50, 35, 1}, {50, 50, 0}} {
		if got := b.add(time.Unix(int64(second), 0), row.revision, row.passed); got != time.Duration(row.want)*time.Second {
			t.Errorf("at second %d the lag is %v, want %ds", second, got, row.want)
		}
	}
}

func TestReasonsHoldNoTokenAndAreBounded(t *testing.T) {
	u := &upstream{credentials: &pb.LinkCredentials{Token: "secret"}}
	c := u.explain(fault.Unauthenticated.Errorf("secret is unknown %s", strings.Repeat("é", maxReasonBytes)))
	if _, err := proto.Marshal(c); err != nil || c.State != pb.LinkState_LINK_STATE_REFUSED || strings.Contains(c.Reason, "secret") || len(c.Reason) > maxReasonBytes {
		t.Errorf("the condition is %v: %v", c, err)
	}
}
