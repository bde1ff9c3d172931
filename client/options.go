package client

import (
	"context"
	"crypto/tls"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/rollcall/rollcall/internal/certs"
)

const (
	defaultRequestTimeout = 2 * time.Second
	defaultRetryBackoff   = 20 * time.Millisecond
)

// An Option configures a Client.
type Option func(*settings)

type settings struct {
	clusterID      string
	token          string
	tlsFiles       *certs.Files
	dialOptions    []grpc.DialOption
	requestTimeout time.Duration
	retryBackoff   time.Duration
	logger         *slog.Logger
	votersOnly     bool
	lookup         func(ctx context.Context, host string) ([]string, error)
}

// WithClusterID refuses every other cluster. Without it, the first cluster that answers is pinned.
func WithClusterID(id string) Option {
	return func(s *settings) { s.clusterID = strings.TrimSpace(id) }
}

// WithDialOptions adds options to every connection to a node.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dialOptions = append(s.dialOptions, options...) }
}

// WithTLS connects with TLS. A nil config leaves connections plain.
func WithTLS(config *tls.Config) Option {
	if config == nil {
		return WithDialOptions()
	}
	return WithDialOptions(grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithReadBufferSize(certs.ReadBufferBytes))
}

// WithTLSFiles connects with TLS from PEM files. Each new connection uses what they hold by then, so
// certificates and CAs can be replaced while the Client runs. With no CA the system's are trusted,
// and with no certificate and key the Client needs WithToken.
func WithTLSFiles(ca, cert, key string) Option {
	return func(s *settings) { s.tlsFiles = &certs.Files{CA: ca, Cert: cert, Key: key} }
}

// WithTLSDir is WithTLSFiles for ca.crt, tls.crt and tls.key in a directory, as "controller certs"
// and cert-manager write them.
func WithTLSDir(dir string) Option {
	return func(s *settings) { s.tlsFiles = new(certs.Files{}.Or(dir)) }
}

// WithToken sends an access token with every call, as "authorization: Bearer TOKEN". It needs TLS:
// without, every call fails and nothing is sent.
func WithToken(token string) Option {
	return func(s *settings) { s.token = strings.TrimSpace(token) }
}

// WithRequestTimeout sets how long a node may stay silent before it is given up (2s).
func WithRequestTimeout(d time.Duration) Option {
	return func(s *settings) { s.requestTimeout = d }
}

// WithRetryBackoff sets how long a node is left alone after its first failure (20ms). The pause
// grows with further failures.
func WithRetryBackoff(d time.Duration) Option {
	return func(s *settings) { s.retryBackoff = d }
}

// WithLogger reports changes of leader, epoch and role. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.logger = logger }
}

// WithVotersOnly never fetches from an observer, or sends a call through one.
func WithVotersOnly() Option {
	return func(s *settings) { s.votersOnly = true }
}

// WithLookup resolves host names with the function, in place of [net.Resolver.LookupHost].
func WithLookup(lookup func(ctx context.Context, host string) ([]string, error)) Option {
	return func(s *settings) { s.lookup = lookup }
}
