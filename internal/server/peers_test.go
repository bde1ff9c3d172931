package server

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A clogged leader answers beats, and stops reading a stream on which anything else comes.
type clogged struct {
	pb.UnimplementedClusterServer
	stuck chan struct{}
}

func (c clogged) Batch(stream pb.Cluster_BatchServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, call := range request.Calls {
			if call.Method != pb.Members_Heartbeat_FullMethodName {
				close(c.stuck)
				<-stream.Context().Done()
			}
			if err := stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{{Id: call.Id}}}); err != nil {
				return err
			}
		}
	}
}

func TestAForwardedBeatDoesNotWaitBehindWrites(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, upstream := grpc.NewServer(), clogged{stuck: make(chan struct{})}
	pb.RegisterClusterServer(server, upstream)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	peers := newPeers(nil)
	defer peers.close()
	conn, err := peers.get(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	announce := &method{name: pb.Members_Announce_FullMethodName, response: new(pb.AnnounceResponse).ProtoReflect().Type()}
	go func() { _, _ = announce.send(ctx, conn, voterHops, &pb.AnnounceRequest{}) }()
	select {
	case <-upstream.stuck:
	case <-ctx.Done():
	}
	beat := &method{policy: policy{vital: true}, name: pb.Members_Heartbeat_FullMethodName, response: new(pb.HeartbeatResponse).ProtoReflect().Type()}
	if _, err := beat.send(ctx, conn, voterHops, &pb.HeartbeatRequest{}); err != nil {
		t.Fatalf("the beat was held up: %v", err)
	}
}
