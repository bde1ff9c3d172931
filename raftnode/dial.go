package raftnode

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// flowWindowBytes is static, which spares peers gRPC's bandwidth probes.
const flowWindowBytes = 4 << 20

// DialOptions returns the options that connections between peers need. Use them
// with credentials and the target "passthrough:///host:port".
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}),
		grpc.WithNoProxy(),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(flowWindowBytes),
		grpc.WithStaticConnWindowSize(flowWindowBytes),
	}
}
