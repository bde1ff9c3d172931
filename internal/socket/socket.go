// Package socket makes TCP connections on Linux cheaper to wait on, and to use for short messages.
package socket

import (
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
)

// A ReadyReader waits for bytes, and only then takes a buffer for them. gRPC keeps no read buffer
// for a connection that is one.
type ReadyReader interface {
	ReadOnReady(size int, pool mem.BufferPool) (buffer *[]byte, n int, err error)
}

// Plain returns gRPC credentials without TLS, which Wrap each connection that is dialled.
func Plain() credentials.TransportCredentials { return plain{insecure.NewCredentials()} }

type plain struct {
	credentials.TransportCredentials
}

func (p plain) Clone() credentials.TransportCredentials { return p }

func (p plain) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return p.TransportCredentials.ClientHandshake(ctx, authority, Wrap(conn))
}
