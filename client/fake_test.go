package client_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A fake is a node whose answers a test writes, for what a real cluster does not do on demand.
type fake struct {
	pb.UnimplementedClusterServer
	id      int32
	address string
	// leader answers GetLeader. By default the fake leads term 5 alone.
	leader atomic.Pointer[func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error)]
	// fetches and calls hand each request to the test, which must answer it.
	fetches chan fetch
	calls   chan batched
}

type fetch struct {
	*pb.FetchRequest
	pb.Cluster_FetchServer
	end chan<- error
}

type batched struct {
	*pb.Call
	stream pb.Cluster_BatchServer
	end    chan<- error
}

func listen(t testing.TB, address string) net.Listener {
	listener := must(net.Listen("tcp", address))(t)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// frozen returns an address that accepts connections and says nothing, as a stopped process does.
func frozen(t testing.TB) string { return listen(t, "127.0.0.1:0").Addr().String() }

// refusing returns an address at which every connection is closed at once.
func refusing(t testing.TB) string {
	listener := listen(t, "127.0.0.1:0")
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func newFake(t testing.TB, id int32, options ...grpc.ServerOption) *fake {
	listener, server := listen(t, "127.0.0.1:0"), grpc.NewServer(options...)
	f := &fake{id: id, address: listener.Addr().String(), fetches: make(chan fetch), calls: make(chan batched)}
	f.follows(f, 5)
	pb.RegisterClusterServer(server, f)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return f
}

func (f *fake) answers(answer func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error)) {
	f.leader.Store(&answer)
}

// follows makes the fake name a leader, and the voters.
func (f *fake) follows(leader *fake, term uint64, voters ...*fake) {
	f.answers(func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		return f.naming(leader, term, voters...), nil
	})
}

func (f *fake) naming(leader *fake, term uint64, voters ...*fake) *pb.GetLeaderResponse {
	answer := &pb.GetLeaderResponse{ClusterId: "fake", NodeId: f.id, LeaderId: leader.id, Address: leader.address, Term: term}
	for _, voter := range voters {
		answer.Nodes = append(answer.Nodes, &pb.Node{Id: voter.id, Address: voter.address, Voter: true})
	}
	return answer
}

func (f *fake) freeze() {
	f.answers(func(ctx context.Context, _ *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
}

func (f *fake) GetLeader(ctx context.Context, request *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
	return (*f.leader.Load())(ctx, request)
}

func (f *fake) Fetch(request *pb.FetchRequest, stream pb.Cluster_FetchServer) error {
	end := make(chan error, 1)
	select {
	case f.fetches <- fetch{request, stream, end}:
	case <-stream.Context().Done():
	}
	select {
	case err := <-end:
		return err
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

func (f *fake) Batch(stream pb.Cluster_BatchServer) error {
	end := make(chan error, 1)
	go func() {
		for request, err := stream.Recv(); err == nil; request, err = stream.Recv() {
			for _, call := range request.Calls {
				select {
				case f.calls <- batched{call, stream, end}:
				case <-stream.Context().Done():
				}
			}
		}
	}()
	select {
	case err := <-end:
		return err
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

// succeed answers with an empty response.
func (b batched) succeed(t testing.TB) {
	t.Helper()
	ok(t, b.stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{{Id: b.Id}}}))
}

// inBackground returns the channel on which the call's error will arrive.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}
