package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

var routes = []struct{ line, body, method, request string }{
	{"GET /v1/leader?afterTerm=3&wait=500ms", "", "Cluster/GetLeader", `{"afterTerm":3,"wait":"0.5s"}`},
	{"GET /v1/quorum", "", "Cluster/DescribeQuorum", `{}`},
	{"GET /v1/revision", "", "Cluster/GetRevision", `{}`},
	{"GET /v1/status?stale=true", "", "Cluster/GetStatus", `{"stale":true}`},
	{"GET /v1/members?group=g&state=dead&pageSize=2&page_token=p", "", "Cluster/ListMembers", `{"group":"g","state":"dead","pageSize":2,"pageToken":"p"}`},
	{"GET /v1/members?group=&state=&stale=&pageSize=&pageToken=", "", "Cluster/ListMembers", `{}`},
	{"GET /v1/members/a:8088", "", "Cluster/GetMember", `{"id":"a:8088"}`},
	{"GET /v1/endpoints/store", "", "Cluster/ListEndpoints", `{"group":"store"}`},
	{"GET /v1/events?since=5m&member=a", "", "Cluster/ListEvents", `{"since":"300s","member":"a"}`},
	{"GET /v1/items?prefix=seg/&member=a", "", "Cluster/ListItems", `{"prefix":"seg/","member":"a"}`},
	{"GET /v1/roles", "", "Cluster/ListRoles", `{}`},
	{"GET /v1/roles/shard%2F7", "", "Cluster/GetRole", `{"name":"shard/7"}`},
	{"GET /v1/roles/shard%2F7/check-token?token=9", "", "Cluster/CheckToken", `{"role":"shard/7","token":9}`},
	{"GET /v1/changes?cursor=c&wait=30s&group=a&group=b", "", "Cluster/Poll", `{"cursor":"c","wait":"30s","group":["a","b"]}`},
	{"GET /v1/changes?cursor=&wait=0s", "", "Cluster/Poll", `{"wait":"0s"}`},
	{"POST /v1/members", "\uFEFF{\"id\":\"a\",\"sessionTimeout\":\"2s\"}\r\n", "Members/Register", `{"id":"a","sessionTimeout":"2s"}`},
	{"POST /v1/members/a/heartbeat", `{"epoch":"7","positions":{"p":1}}`, "Members/Heartbeat", `{"id":"a","epoch":7,"positions":{"p":1}}`},
	{"POST /v1/members/a/items", `{"put":[{"key":"k"}],"drop":["d"]}`, "Members/Announce", `{"id":"a","put":[{"key":"k"}],"drop":["d"]}`},
	{"POST /v1/members/a/campaign", `{"role":"r"}`, "Members/Campaign", `{"id":"a","role":"r"}`},
	{"POST /v1/members/a/resign", `{"role":"r"}`, "Members/Resign", `{"id":"a","role":"r"}`},
	{"POST /v1/members/a/role-data", `{"data":"d"}`, "Members/SetRoleData", `{"id":"a","data":"d"}`},
	{"POST /v1/members/a/ready", `{"ready":false}`, "Members/SetReady", `{"id":"a","ready":false}`},
	{"POST /v1/members/a/drain", `{}`, "Members/Drain", `{"id":"a"}`},
	{"POST /v1/members/a/leave", `{}`, "Members/Leave", `{"id":"a"}`},
	{"POST /v1/admin/voters/4", "", "Admin/AddVoter", `{"id":4}`},
	{"DELETE /v1/admin/voters/4", "", "Admin/RemoveVoter", `{"id":4}`},
	{"GET /v1/admin/voters/4/safe-to-stop", "", "Admin/SafeToStop", `{"id":4}`},
	{"POST /v1/admin/transfer-leadership", `{"id":0}`, "Admin/TransferLeadership", `{"id":0}`},
	{"POST /v1/admin/members/a/drain", `{"undrain":true}`, "Admin/DrainMember", `{"id":"a","undrain":true}`},
	{"POST /v1/admin/members/a/evict", "", "Admin/EvictMember", `{"id":"a"}`},
	{"POST /v1/admin/roles/r/handover", `{"to":"b"}`, "Admin/HandoverRole", `{"role":"r","to":"b"}`},
	{"POST /v1/admin/roles/r/data", `{"data":"d"}`, "Admin/OverwriteRoleData", `{"role":"r","data":"d"}`},
	{"DELETE /v1/admin/roles/r", "", "Admin/RemoveRole", `{"role":"r"}`},
	{"POST /v1/admin/rebalance-roles", `{"prefix":"p"}`, "Admin/RebalanceRoles", `{"prefix":"p"}`},
}

func TestRoutes(t *testing.T) {
	for _, route := range routes {
		conn := new(fakeConn)
		w := serve(Config{Conn: conn}, newRequest(route.line, route.body))
		if w.Code != http.StatusOK || conn.method != "/rollcall.v1."+route.method {
			t.Errorf("%s: called %q and got %d %s", route.line, conn.method, w.Code, w.Body)
			continue
		}
		want := conn.request.ProtoReflect().New().Interface()
		if err := protojson.Unmarshal([]byte(route.request), want); err != nil || !proto.Equal(conn.request, want) {
			t.Errorf("%s: sent %v, want %s (%v)", route.line, conn.request, route.request, err)
		}
	}
}

func TestEveryUnaryRPCIsInTheOpenAPIDescription(t *testing.T) {
	w := serve(Config{}, newRequest("GET /openapi.json", ""))
	if !json.Valid(w.Body.Bytes()) {
		t.Fatalf("got %s", w.Body)
	}
	for _, service := range []grpc.ServiceDesc{pb.Cluster_ServiceDesc, pb.Members_ServiceDesc, pb.Admin_ServiceDesc} {
		for _, method := range service.Methods {
			operation := strings.TrimPrefix(service.ServiceName, "rollcall.v1.") + "_" + method.MethodName
			if !strings.Contains(w.Body.String(), `"`+operation+`"`) {
				t.Errorf("%s has no route in http.yaml", operation)
			}
		}
	}
}

func TestAnyEscapedIDArrivesAsItIs(t *testing.T) {
	conn := new(fakeConn)
	handler := Config{Conn: conn}
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SampledFrom([]string{"a", "/", ":", "%", "%2F", "%25", "é", " ", "?", "#", "+", ";", "/../", "//", "[::1]", "heartbeat"})
		id := strings.Join(rapid.SliceOfN(parts, 1, 5).Draw(t, "parts"), "")
		for _, line := range []string{"GET /v1/members/%s", "POST /v1/members/%s/heartbeat"} {
			conn.request = nil
			w := serve(handler, newRequest(fmt.Sprintf(line, url.PathEscape(id)), ""))
			if got, _ := conn.request.(interface{ GetId() string }); got == nil || got.GetId() != id {
				t.Fatalf("%s with %q: sent %v and got %d %s", line, id, got, w.Code, w.Body)
			}
		}
	})
}

func TestZeroValuesAreWrittenOut(t *testing.T) {
	w := serve(Config{Conn: answering(&pb.FetchResponse{Cursor: "c"}, nil)}, newRequest("GET /v1/changes", ""))
	if got, want := w.Body.String(), `{"cursor":"c","reset":false,"more":false,"changes":[],"partial":false,"revision":"0","linkStale":false}`+"\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadRequestsAreNamedAndCallNothing(t *testing.T) {
	for _, c := range []struct {
		line, body string
		status     int
		message    string
	}{
		{"GET /v1/members?grop=a", "", 400, `\"grop\" is unknown; this path takes [group, state, stale, pageSize, pageToken, link]`},
		{"GET /v1/quorum?stale=true", "", 400, `\"stale\" is unknown`},
		{"GET /v1/members?pageSize=many", "", 400, `page_size`},
		{"GET /v1/members?group=a&group=b", "", 400, `group`},
		{"GET /v1/members?group=%zz", "", 400, `%zz`},
		{"GET /v1/changes?wait=30", "", 400, `wait`},
		{"GET /clusterStatus?grop=a", "", 400, `\"grop\" is unknown`},
		{"POST /v1/admin/members/a/drain?undrain=true", "", 400, `\"undrain\" is unknown; a POST takes its fields from the path and the body`},
		{"POST /v1/members", `{"id":"a","lables":{}}`, 400, `unknown field \"lables\"`},
		{"POST /v1/members", `{"sessionTimeout":"500ms"}`, 400, `such as \"0.5s\"`},
		{"POST /v1/members", `{"id":"a"}{"id":"b"}`, 400, "the body is not valid"},
		{"POST /v1/members", `{"id":"a"`, 400, "the body is not valid"},
		{"POST /v1/members", "id=a\xff", 400, "send a JSON object"},
		{"POST /v1/admin/voters/four", "", 400, "four"},
		{"GET /v1/roles/shard/7", "", 404, "is written %2F"},
		{"POST /v1/leader", "a=b", 405, "/v1/leader does not take POST"},
		{"GET /heartbeat", "", 405, "/heartbeat does not take GET"},
	} {
		t.Run(c.line, func(t *testing.T) {
			conn := new(fakeConn)
			expect(t, serve(Config{Conn: conn}, newRequest(c.line, c.body)), c.status, c.message, `"notApplied":true`)
			if conn.calls != 0 {
				t.Errorf("called %s", conn.method)
			}
		})
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		err        error
		status     int
		retryAfter string
		body       string
	}{
		{&fault.Error{Reason: fault.NotLeader, Message: "m", Leader: &pb.LeaderHint{Term: 2, Address: "a:1"}}, 503, "1",
			`{"reason":"NOT_LEADER","message":"m","leader":{"leaderId":0,"term":"2","address":"a:1"},"notApplied":true}`},
		{fault.IDInUse.Errorf("m").After(2100 * time.Millisecond).GRPCStatus().Err(), 409, "3",
			`{"reason":"ID_IN_USE","message":"m","notApplied":true,"retryAfter":"2.100s"}`},
		{fault.UnknownOutcome.Errorf("m"), 503, "1", `"notApplied":false`},
		{context.DeadlineExceeded, 504, "1", `"reason":"TIMEOUT"`},
		{fault.StaleEpoch.Errorf("m"), 409, "", `"reason":"STALE_EPOCH"`},
		{fault.WrongIncarnation.Errorf("m"), 403, "", `"reason":"WRONG_INCARNATION"`},
		{fault.NotFound.Errorf("\xff"), 404, "", `"reason":"NOT_FOUND"`},
		{fault.Busy.Errorf("m"), 429, "1", `"reason":"BUSY"`},
		{fault.PageExpired.Errorf("m"), 410, "", `"reason":"PAGE_EXPIRED"`},
		{fault.Full.Errorf("m"), 507, "", `"reason":"CLUSTER_FULL"`},
	} {
		w := serve(Config{Conn: answering(nil, c.err)}, newRequest("POST /v1/members", "{}"))
		expect(t, w, c.status, c.body)
		if got := w.Header().Get("Retry-After"); got != c.retryAfter {
			t.Errorf("%s: Retry-After is %q, want %q", c.body, got, c.retryAfter)
		}
	}
}

func TestOnlyTheClusterIDBecomesMetadata(t *testing.T) {
	conn := &fakeConn{answer: func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		in, _ := metadata.FromIncomingContext(ctx)
		out, _ := metadata.FromOutgoingContext(ctx)
		if len(in) != 1 || len(out) != 0 || !slices.Equal(in["rollcall-cluster-id"], []string{"c"}) {
			t.Errorf("incoming %v, outgoing %v", in, out)
		}
		return nil, nil
	}}
	r := newRequest("GET /v1/leader", "", "Authorization", "Bearer t", "Rollcall-Cluster-Id", "c", "Grpc-Metadata-Other", "o")
	expect(t, serve(Config{Conn: conn}, r), 200)
}
