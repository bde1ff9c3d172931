//go:build linux && tools

package tools

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestGrpcurlAndCurlGetTheLeaderAndMembersFromEveryNode(t *testing.T) {
	c := harness.New(t, harness.Options{Observers: 1})
	m, err := c.Client("member").Join(t.Context(), client.Member{ID: "store-7", Address: "127.0.0.1:9000", Group: "store"})
	harness.Must(t, err)
	leader := c.Leader()
	ask := func(answer proto.Message, args []string) {
		t.Helper()
		result := harness.Start(t, harness.Command{Name: args[0], Args: args}).Result()
		if err := protojson.Unmarshal([]byte(result.Stdout), answer); result.Code != 0 || err != nil {
			t.Fatalf("%v: exit code %d, %v", args, result.Code, err)
		}
	}
	for _, n := range c.Nodes {
		for _, tool := range []struct{ leader, members []string }{
			{
				[]string{"grpcurl", "-plaintext", n.Address, "rollcall.v1.Cluster/GetLeader"},
				[]string{"grpcurl", "-plaintext", "-d", `{"group": "store"}`, n.Address, "rollcall.v1.Cluster/ListMembers"},
			},
			{
				[]string{"curl", "-fsS", "--noproxy", "*", "-w", `\n`, n.URL("/v1/leader")},
				[]string{"curl", "-fsS", "--noproxy", "*", "-w", `\n`, n.URL("/v1/members?group=store")},
			},
		} {
			var who pb.GetLeaderResponse
			if ask(&who, tool.leader); who.LeaderId != leader.ID || who.Address != leader.Address {
				t.Errorf("%v: %v, but %s leads", tool.leader, &who, leader.Name)
			}
			var list pb.ListMembersResponse
			if ask(&list, tool.members); len(list.Members) != 1 || list.Members[0].Id != m.ID() || list.Members[0].Epoch != m.Epoch() {
				t.Errorf("%v: %v", tool.members, &list)
			}
		}
	}
}
