package client

import (
	"context"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// transferToAny moves the leadership to whichever voter is best. The change of leader may cut off
// the call's own answer, and a second call would move it again. So if the answer is lost, the
// transfer has succeeded if another node leads a later term.
func (c conn) transferToAny(ctx context.Context, moved *pb.TransferLeadershipResponse) error {
	cluster := pb.NewClusterClient(c)
	before, err := cluster.GetLeader(ctx, &pb.GetLeaderRequest{})
	if err != nil {
		return err
	}
	outcome := c.invoke(ctx, call{method: pb.Admin_TransferLeadership_FullMethodName, request: &pb.TransferLeadershipRequest{}, response: moved})
	if outcome == nil || fault.From(outcome).Reason != fault.UnknownOutcome {
		return outcome
	}
	brief, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	now, err := c.awaitLeader(brief, before.Term)
	if err != nil {
		// Either nothing has moved, or the election is slow, and this waits for it.
		now, err = cluster.GetLeader(ctx, &pb.GetLeaderRequest{})
	}
	if err != nil || now.Term <= before.Term || now.LeaderId == before.LeaderId {
		return outcome
	}
	moved.LeaderId, moved.Term = now.LeaderId, now.Term
	return nil
}
