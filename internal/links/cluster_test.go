package links_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

// A site is a cluster with an operator, whose link is named "up".
type site struct {
	*rollcalltest.Cluster
	t        *testing.T
	operator *client.Client
	reads    pb.ClusterClient
	admin    pb.AdminClient
}

func newSite(t *testing.T, options ...rollcalltest.Option) *site {
	c := rollcalltest.Start(t, options...)
	operator := c.Client()
	_, err := operator.Status(t.Context()) // From now on it knows the cluster id.
	must(t, err)
	return &site{c, t, operator, pb.NewClusterClient(operator.Conn()), pb.NewAdminClient(operator.Conn())}
}

func (s *site) try(r *pb.SetLinkRequest) error {
	r.Name = "up"
	_, err := s.admin.SetLink(s.t.Context(), r)
	return err
}

func (s *site) set(r *pb.SetLinkRequest) {
	s.t.Helper()
	must(s.t, s.try(r))
}

func (s *site) await(what string, holds func(*pb.Link) bool) (link *pb.Link) {
	s.t.Helper()
	await(s.t, what, func() bool {
		answer, err := s.reads.ListLinks(s.t.Context(), &pb.ListLinksRequest{})
		if err == nil {
			link = answer.Links[0]
		}
		return err == nil && holds(link)
	})
	return link
}

func (s *site) awaitState(state pb.LinkState) *pb.Link {
	s.t.Helper()
	return s.await(state.String(), func(l *pb.Link) bool { return l.State == state })
}

func (s *site) view(options ...client.ViewOption) *client.View {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	v, err := s.operator.View(ctx, options...)
	must(s.t, err)
	return v
}

func awaitMembers(t *testing.T, v *client.View, want ...string) {
	t.Helper()
	await(t, fmt.Sprint("the members ", want), func() bool {
		return slices.EqualFunc(v.Members(), want, func(m *pb.Member, id string) bool { return m.Id == id })
	})
}

func wantError(t *testing.T, err, reason error, words string) {
	t.Helper()
	if !errors.Is(err, reason) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, reason, words)
	}
}

func TestLinksInBothDirectionsMakeNoLoop(t *testing.T) {
	t.Parallel()
	east, west := newSite(t), newSite(t)
	east.set(&pb.SetLinkRequest{Upstream: west.Addr(), HeartbeatInterval: often})
	west.set(&pb.SetLinkRequest{Upstream: east.Addr(), HeartbeatInterval: often})
	fromEast, fromWest := west.view(client.Link("up")), east.view(client.Link("up"))
	e, _ := join(t, east.Cluster, "e", "g"), join(t, west.Cluster, "w", "g")
	must(t, e.Announce(t.Context(), client.Item{Key: "shard", Value: "hot"}))
	_, err := east.admin.OverwriteRoleData(t.Context(), &pb.OverwriteRoleDataRequest{Role: "job", Data: "state"})
	must(t, err)
	await(t, "the role", func() bool { return fromEast.Role("job").GetData() == "state" })
	awaitMembers(t, fromEast, "e")
	awaitMembers(t, fromWest, "w")
	awaitMembers(t, west.view(), "w")

	items, err := west.reads.ListItems(t.Context(), &pb.ListItemsRequest{Link: "up"})
	must(t, err)
	if len(items.Items) != 1 || items.Items[0].MemberId != "e" || items.Items[0].Value != "hot" {
		t.Errorf("the mirror lists %v", items)
	}
	_, err = west.reads.GetMember(t.Context(), &pb.GetMemberRequest{Id: "e"})
	wantError(t, err, client.ErrNotFound, `"e"`)
	must(t, e.Announce(t.Context(), client.Item{Key: "later"}))
	page, err := west.reads.Poll(t.Context(), &pb.PollRequest{Cursor: items.Cursor})
	must(t, err)
	if c := page.Changes[0]; page.Reset_ || c.UpstreamRevision != e.Revision() || c.Items.Put[0].MemberId != "e" {
		t.Errorf("the listing goes on with %v, want the upstream's revision %d", page, e.Revision())
	}
	west.await("a heartbeat", func(l *pb.Link) bool {
		return l.LastHeartbeat.GetUpstreamRevision() >= e.Revision() && l.LastHeartbeat.RoundTrip.AsDuration() > 0
	})
}

func TestChangingTheGroupsOrTheUpstreamStartsOver(t *testing.T) {
	t.Parallel()
	east, other, west := newSite(t), newSite(t), newSite(t)
	join(t, east.Cluster, "a", "g")
	join(t, east.Cluster, "b", "h")
	join(t, other.Cluster, "o", "g")
	west.set(&pb.SetLinkRequest{Upstream: east.Addr(), Groups: []string{" g", ""}})
	v := west.view(client.Link("up"))
	awaitMembers(t, v, "a")
	west.set(&pb.SetLinkRequest{Groups: []string{"h"}})
	awaitMembers(t, v, "b")
	west.set(&pb.SetLinkRequest{AllGroups: true})
	awaitMembers(t, v, "a", "b")

	wantError(t, west.try(&pb.SetLinkRequest{Upstream: other.Addr()}), client.ErrConflict, east.operator.ClusterID())
	wantError(t, west.try(&pb.SetLinkRequest{UpstreamClusterId: west.operator.ClusterID()}), client.ErrConflict, "this cluster itself")
	wantError(t, other.try(&pb.SetLinkRequest{Upstream: other.Addr()}), client.ErrConflict, "this cluster itself")
	west.set(&pb.SetLinkRequest{Upstream: other.Addr(), UpstreamClusterId: other.operator.ClusterID()})
	awaitMembers(t, v, "o")

	// With its tasks off a link asks nobody, so it is the tasks that find these out.
	for s, words := range map[*site]string{west: "pinned", east: "this cluster itself"} {
		s.set(&pb.SetLinkRequest{Upstream: east.Addr(), Mirror: new(false), Heartbeats: new(false)})
		s.set(&pb.SetLinkRequest{Mirror: new(true), Heartbeats: new(true)})
		if l := s.awaitState(pb.LinkState_LINK_STATE_REFUSED); !strings.Contains(l.Reason, words) {
			t.Errorf("the link is %v, want %q", l, words)
		}
	}
	awaitMembers(t, v, "o")
	_, err := west.admin.RemoveLink(t.Context(), &pb.RemoveLinkRequest{Name: "up"})
	must(t, err)
	await(t, "the view to end", func() bool { return errors.Is(v.Err(), client.ErrNotFound) })
}

func TestBadSettingsChangeNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	up := s.Addr()
	for words, r := range map[string]*pb.SetLinkRequest{
		"needs its upstream":     {},
		"names no node":          {Upstream: " , "},
		"the upstream:":          {Upstream: "127.0.0.1:port"},
		"switch heartbeats off":  {Upstream: up, HeartbeatInterval: durationpb.New(0)},
		"switch checkpoints off": {Upstream: up, CheckpointInterval: durationpb.New(-time.Second)},
		"choose one":             {Upstream: up, Groups: []string{"g"}, AllGroups: true},
		"names none":             {Upstream: up, Groups: []string{" "}},
		"not its path":           {Upstream: up, Credentials: &pb.LinkCredentials{CaPem: "ca.crt"}},
		"matching PEM pair":      {Upstream: up, Credentials: &pb.LinkCredentials{KeyPem: "secret"}},
		"printable":              {Upstream: up, Credentials: &pb.LinkCredentials{Tls: true, Token: "secret\nsecret"}},
		"needs TLS":              {Upstream: up, Credentials: &pb.LinkCredentials{Token: "secret"}},
	} {
		err := s.try(r)
		if wantError(t, err, client.ErrInvalid, words); strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%v repeats a secret", err)
		}
	}
	_, err := s.admin.SetLink(t.Context(), &pb.SetLinkRequest{Name: "a/b", Upstream: up})
	wantError(t, err, client.ErrInvalid, "not a link's name")
	if answer, err := s.reads.ListLinks(t.Context(), &pb.ListLinksRequest{}); err != nil || len(answer.Links) > 0 {
		t.Errorf("the links are %v, %v", answer, err)
	}
}

func TestSilentLinkIsStaleAndKillsNobody(t *testing.T) {
	t.Parallel()
	east, west := newSite(t), newSite(t)
	join(t, east.Cluster, "far", "g")
	west.set(&pb.SetLinkRequest{Upstream: east.Addr()})
	v := west.view(client.Link("up"))
	await(t, "a current view", func() bool { return !v.Stale() })
	east.Stop()
	west.await("both tasks to be stale", func(l *pb.Link) bool {
		return l.MirrorCondition.State == pb.LinkState_LINK_STATE_STALE && l.HeartbeatCondition.State == pb.LinkState_LINK_STATE_STALE
	})
	await(t, "a stale view", v.Stale)
	if m := v.Member("far"); !membership.Live(m) {
		t.Errorf("the mirrored member is %v", m)
	}
	east.Resume()
	west.awaitState(pb.LinkState_LINK_STATE_LIVE)
	await(t, "a current view again", func() bool { return !v.Stale() })
}

func TestFullClusterSaysSoAndRecoversWhenTheUpstreamShrinks(t *testing.T) {
	t.Parallel()
	east, west := newSite(t), newSite(t, rollcalltest.MaxItems(2))
	m := join(t, east.Cluster, "far", "g")
	west.set(&pb.SetLinkRequest{Upstream: east.Addr()})
	west.awaitState(pb.LinkState_LINK_STATE_LIVE)
	must(t, m.Announce(t.Context(), client.Item{Key: "a"}, client.Item{Key: "b"}, client.Item{Key: "c"}))
	if l := west.awaitState(pb.LinkState_LINK_STATE_FULL); !strings.Contains(l.Reason, "--max-items") || l.Items+l.StagedItems != 0 {
		t.Errorf("the link is %v", l)
	}
	must(t, m.Update(t.Context(), nil, []string{"a"}))
	west.await("the two items", func(l *pb.Link) bool { return l.State == pb.LinkState_LINK_STATE_LIVE && l.Items == 2 })
}

var errEnough = errors.New("enough")

func TestReaderMovesToTheMirrorAcrossFailovers(t *testing.T) {
	t.Parallel()
	east, west := newSite(t, rollcalltest.Nodes(3)), newSite(t, rollcalltest.Nodes(3))
	m := join(t, east.Cluster, "far", "g")
	west.set(&pb.SetLinkRequest{Upstream: east.Addr()})
	west.awaitState(pb.LinkState_LINK_STATE_LIVE)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()

	const total = 30
	var want, cursors []string
	for i := range total {
		if s := map[int]*site{10: east, 20: west}[i]; s != nil {
			s.Stop(s.Leader())
		}
		if i == 25 { // From here on the reader is ahead of the mirror.
			west.set(&pb.SetLinkRequest{Mirror: new(false)})
		}
		listing, err := east.reads.ListItems(ctx, &pb.ListItemsRequest{Prefix: "key"})
		must(t, err)
		want, cursors = append(want, fmt.Sprint("key", i)), append(cursors, listing.Cursor)
		must(t, m.Announce(ctx, client.Item{Key: want[i]}, client.Item{Key: "unwanted"}))
	}
	for _, from := range []int{28, 0, 7, 15, 22} {
		var got []string
		err := west.operator.FollowMirror(ctx, "up", cursors[from], func(page *pb.FetchResponse) error {
			if page.Reset_ {
				return errors.New("the reader was reset")
			}
			if page.LinkStale {
				west.set(&pb.SetLinkRequest{Mirror: new(true)})
			}
			for _, c := range page.Changes {
				for _, it := range c.Items.GetPut() {
					got = append(got, it.Key)
				}
			}
			if slices.Contains(got, want[total-1]) {
				return errEnough
			}
			return nil
		})
		if !errors.Is(err, errEnough) || !slices.Equal(got, want[from:]) {
			t.Errorf("from change %d the reader got %v, and then %v", from, got, err)
		}
	}

	own, err := west.reads.ListItems(ctx, &pb.ListItemsRequest{})
	must(t, err)
	wantError(t, west.operator.FollowMirror(ctx, "up", own.Cursor, nil), client.ErrInvalid, "not from the upstream")
	west.set(&pb.SetLinkRequest{Checkpoints: new(false)})
	wantError(t, west.operator.FollowMirror(ctx, "up", cursors[0], nil), client.ErrConflict, "no checkpoints")
}
