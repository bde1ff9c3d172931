package rpc

import (
	"testing"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestOnlyWhatIsSafeToRepeatIsRepeatable(t *testing.T) {
	for _, c := range []struct {
		method  string
		request any
		want    bool
	}{
		{pb.Members_Register_FullMethodName, &pb.RegisterRequest{}, true},
		{pb.Members_Heartbeat_FullMethodName, &pb.HeartbeatRequest{}, true},
		{pb.Members_Announce_FullMethodName, &pb.AnnounceRequest{}, false},
		{pb.Members_Announce_FullMethodName, &pb.AnnounceRequest{Sequence: 1}, true},
		{pb.Admin_EvictMember_FullMethodName, &pb.EvictMemberRequest{}, false},
		{pb.Admin_EvictMember_FullMethodName, &pb.EvictMemberRequest{Epoch: 7}, true},
		{pb.Admin_TransferLeadership_FullMethodName, &pb.TransferLeadershipRequest{}, false},
		{pb.Admin_TransferLeadership_FullMethodName, &pb.TransferLeadershipRequest{Id: new(int32)}, true},
		{pb.Admin_CreateToken_FullMethodName, &pb.CreateTokenRequest{}, false},
		{"/rollcall.v1.Admin/Unheard", nil, false},
	} {
		if got := Repeatable(c.method, c.request); got != c.want {
			t.Errorf("Repeatable(%s, {%v}) = %t, want %t", c.method, c.request, got, c.want)
		}
	}
}

func TestEveryCallOfTheClusterServiceIsARead(t *testing.T) {
	for _, m := range pb.Cluster_ServiceDesc.Methods {
		if name := "/" + pb.Cluster_ServiceDesc.ServiceName + "/" + m.MethodName; Writes(name) || !Repeatable(name, nil) {
			t.Errorf("%s has no row in effects as a read", name)
		}
	}
}
