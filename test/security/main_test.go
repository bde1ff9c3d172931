//go:build linux

// Package security tests TLS, access control and overload on real processes.
package security

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		harness.Must(t, err)
		return value
	}
}

func begin(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

func controller(t testing.TB, args ...string) string {
	t.Helper()
	result := harness.CLI(t, args...)
	if result.Code != 0 {
		t.Fatalf("controller %s exited with %d: %s", strings.Join(args, " "), result.Code, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// A pki is a directory that "controller certs init" made.
type pki string

func newPKI(t testing.TB) pki {
	p := pki(filepath.Join(t.TempDir(), "certs"))
	controller(t, "certs", "init", "--dir", string(p), "localhost")
	return p
}

func (p pki) path(names ...string) string { return filepath.Join(string(p), filepath.Join(names...)) }

func (p pki) files(name string) certs.Files { return certs.Files{}.Or(p.path(name)) }

func (p pki) issue(t testing.TB, name string, flags ...string) certs.Files {
	controller(t, append([]string{"certs", "client", "--dir", string(p), name}, flags...)...)
	return p.files(name)
}

// An identity is what a caller shows.
type identity struct {
	files certs.Files
	token string
}

func (id identity) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if id.token == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + id.token}, nil
}

func (identity) RequireTransportSecurity() bool { return true }

func (id identity) options(t testing.TB) []grpc.DialOption {
	return append(must(certs.Open(id.files))(t).DialOptions(), grpc.WithPerRPCCredentials(id))
}

func (id identity) dial(t testing.TB, n *harness.Node) *grpc.ClientConn {
	conn := must(rpc.Dial(n.Listen, id.options(t)...))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (id identity) tls(t testing.TB) *tls.Config {
	return must(certs.Open(id.files))(t).Current().ClientConfig()
}

// A browser calls one node over HTTPS.
type browser struct {
	client       *http.Client
	base, bearer string
}

func (id identity) browse(t testing.TB, n *harness.Node) browser {
	transport := &http.Transport{TLSClientConfig: id.tls(t)}
	t.Cleanup(transport.CloseIdleConnections)
	return browser{&http.Client{Transport: transport}, "https://" + n.HTTP, id.token}
}

func (b browser) open(ctx context.Context, method, path, body string, header ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, b.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if b.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+b.bearer)
	}
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	return b.client.Do(request)
}

func (b browser) call(ctx context.Context, method, path, body string) (int, string, error) {
	response, err := b.open(ctx, method, path, body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (b browser) get(t testing.TB, path string) string {
	t.Helper()
	_, body, err := b.call(t.Context(), http.MethodGet, path, "")
	harness.Must(t, err)
	return body
}

func (b browser) metric(t testing.TB, series string) float64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^rollcall_` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(b.get(t, "/metrics"))
	if match == nil {
		t.Fatalf("there is no series %s", series)
	}
	return must(strconv.ParseFloat(match[1], 64))(t)
}

// A secured cluster has TLS, with one certificate for all its nodes.
type secured struct {
	*harness.Cluster
	pki   pki
	admin identity
}

func secure(t testing.TB, options harness.Options) *secured { return newPKI(t).secure(t, options) }

func (p pki) secure(t testing.TB, options harness.Options) *secured {
	s := &secured{pki: p}
	s.admin = identity{files: s.pki.files("admin")}
	options.Flags, options.DialOptions = append(options.Flags, "--tls-dir", s.pki.path("localhost")), s.admin.options(t)
	s.Cluster = harness.New(t, options)
	return s
}

func (s *secured) client(id identity) *client.Client {
	return s.Client("", client.WithTLSFiles(id.files.CA, id.files.Cert, id.files.Key), client.WithToken(id.token))
}

func (s *secured) anonymous() identity { return identity{files: certs.Files{CA: s.admin.files.CA}} }

func (s *secured) token(t testing.TB, name string, flags ...string) identity {
	id := s.anonymous()
	id.token = strings.TrimSpace(s.MustCLI(append([]string{"tokens", "create", name, "--tls-dir", s.pki.path("admin")}, flags...)...))
	return id
}

// places returns the leader, a follower and, if there is one, the observer.
func (s *secured) places() []*harness.Node {
	leader := s.Leader()
	return append([]*harness.Node{leader, s.Running(leader)[0]}, s.Nodes[3:]...)
}

func (s *secured) events(t testing.TB) []*pb.Event {
	return must(pb.NewClusterClient(s.client(s.admin).Conn()).ListEvents(begin(t), &pb.ListEventsRequest{PageSize: 10_000}))(t).Events
}

func (s *secured) countEvents(t testing.TB, kind pb.EventKind) (count int) {
	for _, e := range s.events(t) {
		if e.Kind == kind {
			count++
		}
	}
	return count
}
