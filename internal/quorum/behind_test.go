package quorum_test

import (
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/quorum"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestNobodyDiesWhileAnotherNodeKeepsConnectionsWaiting(t *testing.T) {
	t.Parallel()
	leader := cluster(t, 1)[0]
	var caughtUp atomic.Bool
	leader.joiner(2, false).start(func(c *quorum.Config) { c.Behind = func() bool { return !caughtUp.Load() } }).ready()
	leader.until(func(d *pb.DescribeQuorumResponse) bool { return len(d.Observers) == 1 })

	const timeout = 2 * time.Second
	_, err := call(leader, pb.NewMembersClient, pb.MembersClient.Register,
		&pb.RegisterRequest{Id: "silent", Incarnation: "i", SessionTimeout: durationpb.New(timeout)})
	must(t, err)
	is := func(want pb.MemberState) error {
		got, err := call(leader, pb.NewClusterClient, pb.ClusterClient.GetMember, &pb.GetMemberRequest{Id: "silent"})
		must(t, err)
		return expect(got.State == want, "the member is %v, want %v", got.State, want)
	}
	time.Sleep(2 * timeout)
	must(t, is(pb.MemberState_MEMBER_STATE_ALIVE))
	caughtUp.Store(true)
	eventually(t, func() error { return is(pb.MemberState_MEMBER_STATE_DEAD) })
}
