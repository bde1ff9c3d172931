//go:build linux

package wide

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// pageSize is what every way asks for, as the CLI does.
const pageSize = 10_000

// A call is a read of the Cluster service, and how its answers are checked.
type call struct {
	method   string
	response proto.Message
	// field is the JSON name of what is checked, and table reads that from the CLI's table.
	field string
	table func([]byte) []string
}

var (
	getStatus     = call{pb.Cluster_GetStatus_FullMethodName, new(pb.GetStatusResponse), "items", labelled("Items:")}
	getMember     = call{pb.Cluster_GetMember_FullMethodName, new(pb.Member), "id", labelled("ID:")}
	listMembers   = call{pb.Cluster_ListMembers_FullMethodName, new(pb.ListMembersResponse), "id", column(0, 1)}
	listEndpoints = call{pb.Cluster_ListEndpoints_FullMethodName, new(pb.ListEndpointsResponse), "address", column(0, 0)}
	listEvents    = call{pb.Cluster_ListEvents_FullMethodName, new(pb.ListEventsResponse), "memberId", column(3, 1)}
	listItems     = call{pb.Cluster_ListItems_FullMethodName, new(pb.ListItemsResponse), "key", column(0, 1)}
	listRoles     = call{pb.Cluster_ListRoles_FullMethodName, new(pb.ListRolesResponse), "name", column(0, 1)}
)

// A read is one question, as each way puts it.
type read struct {
	name string
	call
	request    proto.Message
	path, args string
	want       []string
}

func reads(s *site) (features []feature) {
	id, escaped, prefix := s.probe.id, url.QueryEscape(s.probe.id), "segment/"+s.probe.id+"/"
	inGroup := func(group string) []string { return s.ids(func(m member) bool { return m.group == group }) }
	endpoints := func(group string) (addresses []string) {
		for _, m := range s.members {
			addresses = append(addresses, when(m.group == group && m.state == alive, m.address)...)
		}
		return addresses
	}
	for _, r := range []read{
		{"status", getStatus, &pb.GetStatusRequest{}, "/v1/status?", "status", []string{fmt.Sprint(2 * len(s.members))}},
		{"one member", getMember, &pb.GetMemberRequest{Id: id}, "/v1/members/" + escaped + "?", "members show " + id, []string{id}},
		{"members, all", listMembers, &pb.ListMembersRequest{}, "/v1/members?", "members", s.ids(anyMember)},
		{"members of the large group", listMembers, &pb.ListMembersRequest{Group: largeGroup}, "/v1/members?group=" + largeGroup, "members --group " + largeGroup, inGroup(largeGroup)},
		{"members of a pair", listMembers, &pb.ListMembersRequest{Group: smallGroup}, "/v1/members?group=" + smallGroup, "members --group " + smallGroup, inGroup(smallGroup)},
		{"members in a rare state", listMembers, &pb.ListMembersRequest{State: "left"}, "/v1/members?state=left", "members --state left",
			s.ids(func(m member) bool { return m.state == left })},
		{"endpoints of a pair", listEndpoints, &pb.ListEndpointsRequest{Group: smallGroup}, "/v1/endpoints/" + smallGroup + "?", "endpoints " + smallGroup, endpoints(smallGroup)},
		{"events of a member", listEvents, &pb.ListEventsRequest{Member: id}, "/v1/events?member=" + escaped, "events --member " + id, []string{id, id}},
		{"items, all", listItems, &pb.ListItemsRequest{}, "/v1/items?", "items", s.pick(func(m member) []string { return when(m.state == alive, m.keys()...) })},
		{"items with a prefix", listItems, &pb.ListItemsRequest{Prefix: prefix}, "/v1/items?prefix=" + url.QueryEscape(prefix), "items --prefix " + prefix, s.probe.keys()},
		{"items of a member", listItems, &pb.ListItemsRequest{Member: id}, "/v1/items?member=" + escaped, "items --member " + id, s.probe.keys()},
		{"roles, all", listRoles, &pb.ListRolesRequest{}, "/v1/roles?", "roles", s.pick(func(m member) []string { return when(m.role != "", m.role) })},
		{"roles of a member", listRoles, &pb.ListRolesRequest{Member: id}, "/v1/roles?member=" + escaped, "roles --member " + id, []string{s.probe.role}},
	} {
		w := s.overGRPC(func(conn grpc.ClientConnInterface) trial { return func() time.Duration { return r.byGRPC(s, conn) } })
		w[byHTTP] = s.checked(func() []byte { return r.byHTTP(s) }, r.inJSON, r.want)
		w[byCLI] = s.checked(func() []byte { return r.byCLI(s, "table") }, r.table, r.want)
		w[byCLIJSON] = s.checked(func() []byte { return r.byCLI(s, "json") }, r.inJSON, r.want)
		features = append(features, feature{r.name, w})
	}
	return features
}

// checked times the getting of a text, whose parsing is the caller's affair.
func (s *site) checked(get func() []byte, names func([]byte) []string, want []string) trial {
	return func() time.Duration {
		var text []byte
		took := timed(func() { text = get() })
		s.expect(names(text), want)
		return took
	}
}

func (r read) inJSON(text []byte) []string { return inJSON(text, r.field) }

type paged interface{ GetNextPageToken() string }

func (r read) byGRPC(s *site, conn grpc.ClientConnInterface) (took time.Duration) {
	request := proto.Clone(r.request)
	set(request, "page_size", int32(pageSize))
	var names []string
	for {
		page := proto.Clone(r.response)
		took += timed(func() { must(s, conn.Invoke(s.ctx, r.method, request, page)) })
		names = append(names, inMessage(page, r.field)...)
		next, isList := page.(paged)
		if !isList || next.GetNextPageToken() == "" {
			s.expect(names, r.want)
			return took
		}
		set(request, "page_token", next.GetNextPageToken())
	}
}

func (r read) byHTTP(s *site) []byte {
	if _, isList := r.response.(paged); !isList {
		return s.fetch(r.path, "")
	}
	var pages [][]byte
	for token := ""; len(pages) == 0 || token != ""; {
		page := s.fetch(fmt.Sprintf("%s&pageSize=%d&pageToken=%s", r.path, pageSize, token), "")
		pages, token = append(pages, page), inJSON(page[bytes.LastIndexByte(page, ']'):], "nextPageToken")[0]
	}
	return slices.Concat(pages...)
}

func (r read) byCLI(s *site, format string) []byte {
	return s.command(s.at(s.leader, append(strings.Fields(r.args), "-o", format)...)...)
}

// pages are the reads that only HTTP has.
func pages(s *site) (features []feature) {
	living := s.ids(func(m member) bool { return m.state == alive })
	hosts := func(text []byte) (ids []string) {
		parts := bytes.Split(text, []byte(`":{"hostAlive":`))
		for _, part := range parts[:len(parts)-1] {
			ids = append(ids, string(part[bytes.LastIndexByte(part, '"')+1:]))
		}
		return ids
	}
	for _, p := range []struct {
		path  string
		names func([]byte) []string
		want  []string
	}{
		{"/clusterStatus", hosts, s.ids(anyMember)},
		{"/v1/prometheus/targets", func(text []byte) []string { return inJSON(text, "__meta_rollcall_id") }, living},
		{"/metrics", labelled(`rollcall_members{state="alive"}`), []string{fmt.Sprint(len(living))}},
		{"/healthcheck", func(text []byte) []string { return between(text, `"isReady":`, ",") }, []string{"true"}},
	} {
		features = append(features, feature{p.path, ways{byHTTP: s.checked(func() []byte { return s.fetch(p.path, "") }, p.names, p.want)}})
	}
	return features
}
