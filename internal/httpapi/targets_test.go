package httpapi

import (
	"context"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestTargetsAreTheLiveMembersWithAddressesOfAllPages(t *testing.T) {
	pages := map[string]*pb.ListMembersResponse{
		"": {NextPageToken: "2", Members: []*pb.Member{
			{Id: "dead", Address: "d:1", State: pb.MemberState_MEMBER_STATE_DEAD},
			{Id: "nowhere", State: pb.MemberState_MEMBER_STATE_ALIVE},
		}},
		"2": {Members: []*pb.Member{
			{Id: "s", Address: "s:1", Group: "g", State: pb.MemberState_MEMBER_STATE_SUSPECT, Labels: map[string]string{"k8s.io/zone": "é", "k8s.io-zone": "loses"}},
		}},
	}
	conn := &fakeConn{answer: func(_ context.Context, request proto.Message) (proto.Message, error) {
		return pages[request.(*pb.ListMembersRequest).PageToken], nil
	}}
	expect(t, serve(Config{Conn: conn}, newRequest("GET /v1/prometheus/targets", "")), 200,
		`[{"targets":["s:1"],"labels":{"__meta_rollcall_group":"g","__meta_rollcall_id":"s","__meta_rollcall_label_k8s_io_zone":"é",`+
			`"__meta_rollcall_routable":"false","__meta_rollcall_state":"suspect"}}]`)
	expect(t, serve(Config{Conn: new(fakeConn)}, newRequest("GET /v1/prometheus/targets", "")), 200, "[]")
}
