package server

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	defaultPageSize = 1000
	maxPageSize     = 10_000
	// maxPageBytes keeps a page within what any gRPC client accepts by default.
	maxPageBytes = 2 << 20
)

type listRequest interface {
	GetStale() bool
	GetPageSize() int32
	GetPageToken() string
}

// A place is where an entry stands in its listing.
type place struct{ key, memberID string }

// A listing is one page, with what every list response says about it.
type listing[T proto.Message] struct {
	entries  []T
	token    string
	revision uint64
	cursor   string
	age      *durationpb.Duration
}

// page returns a page of the entries that scan yields from a place on. The listing's cursor
// continues it in the feed, under the filter.
func page[T proto.Message](ctx context.Context, n *node, request listRequest, filter *pb.Filter, scan func(*membership.State, place) iter.Seq2[place, T]) (l listing[T], err error) {
	size := min(int(request.GetPageSize()), maxPageSize)
	if size < 0 {
		return l, fault.Invalid.Errorf("the page size is %d; it must be from 1 to %d", size, maxPageSize)
	} else if size == 0 {
		size = defaultPageSize
	}
	at := feed.Cursor{}
	if at.Filter, err = membership.NewFilter(filter); err != nil {
		return l, err
	}
	r, age, err := n.readable(ctx, request.GetStale() || request.GetPageToken() != "")
	if err != nil {
		return l, err
	}
	state, from, err := resume(r, request.GetPageToken())
	if err != nil {
		return l, err
	}
	if linked, ok := request.(recordRequest); ok {
		at.Filter.Link = linked.GetLink()
	}
	record, err := state.Mirror(at.Filter.Link)
	if err != nil {
		return l, err
	}
	at.History, at.Revision = r.history, state.Revision()
	if l.revision, l.cursor = at.Revision, at.String(); request.GetStale() {
		l.age = age
	}
	if err := n.door.beginScan(ctx); err != nil {
		return l, err
	}
	defer n.door.endScan()
	bytes := 0
	for next, entry := range scan(record, from) {
		if len(l.entries) == size || bytes > maxPageBytes {
			r.feed.KeepListing(state, time.Now())
			l.token = feed.Cursor{History: r.history, Revision: at.Revision,
				Pin: &storepb.Pin{NodeId: n.settings.NodeID, Key: next.key, MemberId: next.memberID}}.String()
			break
		}
		l.entries, bytes = append(l.entries, entry), bytes+weight(entry)
	}
	return l, nil
}

// weight is at least an entry's encoded size. Measuring a map exactly takes as long as encoding it.
func weight(entry proto.Message) int {
	m, isMember := entry.(*pb.Member)
	if !isMember {
		return proto.Size(entry)
	}
	const fixedBytes, labelBytes, positionBytes = 128, 12, 20
	bytes := fixedBytes + len(m.Id) + len(m.Address) + len(m.Group) + len(m.Reason)
	for name, value := range m.Labels {
		bytes += labelBytes + len(name) + len(value)
	}
	for name := range m.Positions {
		bytes += positionBytes + len(name)
	}
	return bytes
}

// resume returns the state and the place that a page token stands for.
func resume(r *role, token string) (*membership.State, place, error) {
	if token == "" {
		return r.feed.Freeze(), place{}, nil
	}
	at, err := feed.ParseCursor("page token", token, r.history)
	if err != nil {
		return nil, place{}, err
	}
	if at.Pin == nil {
		return nil, place{}, fault.Invalid.Errorf("the page token is a cursor; pass the listing's next page token")
	}
	if state := r.feed.Listing(at.Revision, time.Now()); state != nil && at.History == r.history {
		return state, place{at.Pin.Key, at.Pin.MemberId}, nil
	}
	return nil, place{}, heldElsewhere{at.Pin.NodeId, func() (any, error) {
		return nil, fault.PageExpired.Errorf("the listing is no longer kept; list again, and ask for each page within %v", feed.PinLifetime)
	}}
}

// enumValue reads an enum as people write it: in any case, with or without its prefix.
func enumValue(values map[string]int32, prefix, text string) (int32, bool) {
	value := values[prefix+strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), prefix)]
	return value, value != 0
}

func groupFilter(group string) *pb.Filter {
	if group == "" {
		return nil
	}
	return &pb.Filter{Groups: []string{group}}
}

func (s *clusterService) ListMembers(ctx context.Context, request *pb.ListMembersRequest) (*pb.ListMembersResponse, error) {
	wanted, known := enumValue(pb.MemberState_value, "MEMBER_STATE_", request.State)
	if !known && request.State != "" {
		return nil, fault.Invalid.Errorf("%q is not a member's state; use alive, suspect, dead or left", request.State)
	}
	l, err := page(ctx, s.node, request, groupFilter(request.Group), func(state *membership.State, from place) iter.Seq2[place, *pb.Member] {
		members := state.Members(request.Group, from.memberID)
		if known {
			members = state.MembersIn(pb.MemberState(wanted), request.Group, from.memberID)
		}
		return func(yield func(place, *pb.Member) bool) {
			for m := range members {
				if !yield(place{memberID: m.Id}, state.Describe(m)) {
					return
				}
			}
		}
	})
	return &pb.ListMembersResponse{Members: l.entries, NextPageToken: l.token, Revision: l.revision, Cursor: l.cursor, Age: l.age}, err
}

func (s *clusterService) ListEndpoints(ctx context.Context, request *pb.ListEndpointsRequest) (*pb.ListEndpointsResponse, error) {
	l, err := page(ctx, s.node, request, groupFilter(request.Group), func(state *membership.State, from place) iter.Seq2[place, *pb.Endpoint] {
		return func(yield func(place, *pb.Endpoint) bool) {
			for m := range state.Members(request.Group, from.memberID) {
				if membership.Routable(m) && m.Address != "" && !yield(place{memberID: m.Id}, &pb.Endpoint{MemberId: m.Id, Address: m.Address, Labels: m.Labels}) {
					return
				}
			}
		}
	})
	return &pb.ListEndpointsResponse{Endpoints: l.entries, NextPageToken: l.token, Revision: l.revision, Cursor: l.cursor, Age: l.age}, err
}

func (s *clusterService) ListEvents(ctx context.Context, request *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	var oldest time.Time
	if since := request.Since.AsDuration(); since < 0 {
		return nil, fault.Invalid.Errorf("since is %v; it must be a positive duration", since)
	} else if since > 0 {
		oldest = time.Now().Add(-since)
	}
	l, err := page(ctx, s.node, request, nil, func(state *membership.State, from place) iter.Seq2[place, *pb.Event] {
		return func(yield func(place, *pb.Event) bool) {
			first, resumed := strconv.Atoi(from.key)
			for i, e := range state.Events(request.NewestFirst) {
				passed := resumed == nil && (request.NewestFirst && i > first || !request.NewestFirst && i < first)
				if !passed && (request.Member == "" || e.MemberId == request.Member) && !e.Time.AsTime().Before(oldest) && !yield(place{key: strconv.Itoa(i)}, e) {
					return
				}
			}
		}
	})
	return &pb.ListEventsResponse{Events: l.entries, NextPageToken: l.token, Revision: l.revision, Age: l.age}, err
}

func (s *clusterService) ListItems(ctx context.Context, request *pb.ListItemsRequest) (*pb.ListItemsResponse, error) {
	prefix := request.Prefix
	if request.Key != "" {
		if prefix != "" {
			return nil, fault.Invalid.Errorf("both a key and a prefix were given; give one")
		}
		prefix = request.Key
	}
	l, err := page(ctx, s.node, request, &pb.Filter{Prefix: prefix}, func(state *membership.State, from place) iter.Seq2[place, *pb.Item] {
		items := state.Items(prefix, membership.Item{Key: from.key, MemberID: from.memberID})
		if request.Member != "" {
			items = state.ItemsOf(request.Member, prefix, from.key)
		}
		return func(yield func(place, *pb.Item) bool) {
			if request.Member != "" && !request.Retained && !membership.Offers(state.Member(request.Member)) {
				return // However many it has, none would be listed.
			}
			for it := range items {
				if request.Key != "" && it.Key != request.Key {
					return
				}
				if (request.Retained || membership.Offers(state.Member(it.MemberID))) && !yield(place{it.Key, it.MemberID}, it.Proto()) {
					return
				}
			}
		}
	})
	return &pb.ListItemsResponse{Items: l.entries, NextPageToken: l.token, Revision: l.revision, Cursor: l.cursor, Age: l.age}, err
}

func (s *clusterService) ListRoles(ctx context.Context, request *pb.ListRolesRequest) (*pb.ListRolesResponse, error) {
	filter := &pb.Filter{Prefix: request.Prefix, Candidate: request.Member}
	l, err := page(ctx, s.node, request, filter, func(state *membership.State, from place) iter.Seq2[place, *pb.Role] {
		return func(yield func(place, *pb.Role) bool) {
			for role := range state.RolesOf(request.Member, request.Prefix, from.key) {
				if !yield(place{key: role.Name}, role) {
					return
				}
			}
		}
	})
	return &pb.ListRolesResponse{Roles: l.entries, NextPageToken: l.token, Revision: l.revision, Cursor: l.cursor, Age: l.age}, err
}
