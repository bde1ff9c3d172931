package client_test

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// transferAt starts a transfer with no id, and returns once the leader of term 5 holds the call.
func transferAt(ctx context.Context, t *testing.T, leader *fake, moved *pb.TransferLeadershipResponse) (batched, <-chan error) {
	c := dial(t, leader.address, never)
	done := inBackground(func() error {
		return c.Conn().Invoke(ctx, pb.Admin_TransferLeadership_FullMethodName, &pb.TransferLeadershipRequest{}, moved)
	})
	question := receive(t, leader.calls)
	is(t, "the first call", question.Method, pb.Cluster_GetLeader_FullMethodName)
	answer := must(proto.Marshal(leader.naming(leader, 5)))(t)
	ok(t, question.stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{{Id: question.Id, Response: answer}}}))
	call := receive(t, leader.calls)
	is(t, "the second call", call.Method, pb.Admin_TransferLeadership_FullMethodName)
	return call, done
}

func TestATransferSucceedsThoughTheNewTermCutsOffItsAnswer(t *testing.T) {
	ctx, old, next := begin(t), newFake(t, 1), newFake(t, 2)
	old.follows(old, 5, old, next)
	next.follows(old, 5, old, next)
	var moved pb.TransferLeadershipResponse
	_, done := transferAt(ctx, t, old, &moved)
	old.freeze()
	next.follows(next, 6, old, next)
	ok(t, receive(t, done))
	is(t, "the leader", moved.LeaderId, 2)
	is(t, "the term", moved.Term, 6)
}

func TestAnUnansweredTransferIsNoSuccessIfTheSameNodeLeads(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	call, done := transferAt(ctx, t, node, &pb.TransferLeadershipResponse{})
	node.follows(node, 6)
	call.end <- status.Error(codes.Unavailable, "the stream broke")
	fails(t, receive(t, done), client.ErrUnknownOutcome)
}
