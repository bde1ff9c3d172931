package certs

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/socket"
)

// ReadBufferBytes is gRPC's read buffer under TLS, which has buffered a whole record already.
const ReadBufferBytes = 1 << 10

// NodeProtocol is offered, and never chosen, in a node's handshakes. It gets them past the clients'.
const NodeProtocol = "rollcall-node"

// DialOptions make each new connection with what the files hold by then.
func (s *Store) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithTransportCredentials(dialer{credentials.NewTLS(nil), s}), grpc.WithReadBufferSize(ReadBufferBytes)}
}

// A dialer makes a configuration for each handshake, since the CAs of one cannot be replaced.
type dialer struct {
	credentials.TransportCredentials
	store *Store
}

func (d dialer) Clone() credentials.TransportCredentials { return d }

func (d dialer) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	b := d.store.Current()
	protocols := []string{NodeProtocol}
	if b.Chain == nil { // A node reloads on a timer, so that a stalled disk cannot hold up an election.
		b, protocols = d.store.Reload(time.Now()), nil
	}
	config := b.ClientConfig()
	config.NextProtos = protocols
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, socket.Wrap(conn))
}

// ClientConfig returns the configuration for one connection to a node.
func (b *Bundle) ClientConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, RootCAs: b.roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &b.pair, nil },
		// Nodes talk only to nodes. A client may also talk to a proxy, whose certificate states no grant.
		VerifyConnection: func(state tls.ConnectionState) error {
			server := state.PeerCertificates[0]
			if grant, err := auth.GrantOf(server); grant.Level != auth.Node && (err == nil || b.Chain != nil) {
				return &tls.CertificateVerificationError{Err: fmt.Errorf("the server's certificate %q is not a node's", server.Subject.CommonName)}
			}
			return nil
		},
	}
}
