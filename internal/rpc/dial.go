// Package rpc is the calling side of Rollcall's gRPC, shared by clients and by nodes: how a
// connection is made, and how many calls share one Batch stream.
package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/rollcall/rollcall/internal/socket"
)

const (
	// MaxRequestBytes is the limit on one request.
	MaxRequestBytes = 4 << 20
	// MaxBeats is the limit on the beats in one request of a Session.
	MaxBeats = 4096
	// maxResponseBytes has room for the largest atomic change, such as the death of a member
	// that stood for very many roles.
	maxResponseBytes = 512 << 20
	// WindowBytes is the flow-control window on both ends. A static one stops gRPC's
	// bandwidth-probing pings, which would double the cost of a beat.
	WindowBytes = 2 << 20

	// ClusterIDHeader carries the cluster id that the caller expects; any other cluster refuses the call.
	ClusterIDHeader = "rollcall-cluster-id"
)

// Dial makes a lazy connection to host:port. The name is resolved at each attempt to connect, and
// never before. The connection is plain unless the options give credentials.
func Dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(socket.Plain()),
		grpc.WithNoProxy(),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}),
		grpc.WithStaticStreamWindowSize(WindowBytes),
		grpc.WithStaticConnWindowSize(2 * WindowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes), grpc.ForceCodecV2(Codec)),
	}, options...)...)
}

// An Origin says where a forwarded call came from. Nodes believe it only from other nodes.
type Origin struct {
	Hops  uint32
	Actor string
	// Vital is not sent. It keeps the call from waiting behind others in a Pipe.
	Vital bool
}

type originKey struct{}

// WithOrigin marks the calls made with the context as forwarded.
func WithOrigin(ctx context.Context, origin Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

// OriginOf returns what WithOrigin stored, or the zero Origin.
func OriginOf(ctx context.Context) Origin {
	origin, _ := ctx.Value(originKey{}).(Origin)
	return origin
}
