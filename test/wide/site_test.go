//go:build linux

package wide

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/certs"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// A site is three voters that hold a record, and the means to reach their leader in each way.
type site struct {
	*testing.B
	record
	ctx     context.Context
	cluster *harness.Cluster
	options harness.Options
	leader  *harness.Node
	client  *client.Client
	web     *http.Client
	origin  string
	// adminDir holds the admin's certificate. It is empty without TLS.
	adminDir   string
	probeEpoch uint64
	// doing names the trial that is under way.
	doing string
}

func newSite(b *testing.B, r record, withTLS bool) *site {
	transport := new(http.Transport)
	s := &site{B: b, record: r, ctx: b.Context(), web: &http.Client{Transport: transport, Timeout: harness.Patience}, origin: "http://"}
	b.Cleanup(func() {
		if transport.CloseIdleConnections(); s.doing != "" {
			b.Log("while timing", s.doing)
		}
	})
	s.options.Flags = []string{"--max-session-timeout", lease.String()}
	if withTLS {
		dir := filepath.Join(b.TempDir(), "certs")
		s.command("certs", "init", "--dir", dir, "localhost")
		s.adminDir, s.origin = filepath.Join(dir, "admin"), "https://"
		store, err := certs.Open(certs.Files{}.Or(s.adminDir))
		must(b, err)
		s.options.Flags = append(s.options.Flags, "--tls-dir", filepath.Join(dir, "localhost"))
		s.options.DialOptions, transport.TLSClientConfig = store.DialOptions(), store.Current().ClientConfig()
	}
	s.cluster = harness.New(b, s.options)
	s.client = s.cluster.Client("", client.WithDialOptions(s.options.DialOptions...))
	s.fill()
	s.leader = s.cluster.Leader()
	s.origin += s.leader.HTTP
	return s
}

func (s *site) fill() {
	ctx, cancel := context.WithTimeout(s.ctx, 4*harness.Patience)
	defer cancel()
	to := pb.NewMembersClient(s.client.Conn())
	var all errgroup.Group
	all.SetLimit(256)
	for _, m := range s.members {
		if m.id != s.probe.id {
			all.Go(func() error {
				_, err := m.enrol(ctx, to)
				return err
			})
		}
	}
	must(s, all.Wait())
	dying := len(s.ids(func(m member) bool { return m.state == dead }))
	harness.Await(s, "the silent members to die", func() bool {
		status, err := s.client.Status(ctx)
		return err == nil && int(status.Members.Dead) == dying
	})
	var err error
	s.probeEpoch, err = s.probe.enrol(ctx, to) // It comes last, so that its events are still kept.
	must(s, err)
}

// overGRPC returns the trial for the two ways that speak gRPC.
func (s *site) overGRPC(try func(grpc.ClientConnInterface) trial) ways {
	return ways{byClient: try(s.client.Conn()), byGRPC: try(s.leader.Conn())}
}

// fetch makes an HTTP request to the leader, a POST if it has a body.
func (s *site) fetch(path, body string) []byte {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, s.origin+path, strings.NewReader(body))
	must(s, err)
	response, err := s.web.Do(request)
	must(s, err)
	defer response.Body.Close()
	answer := bytes.NewBuffer(make([]byte, 0, max(response.ContentLength, 0)+bytes.MinRead))
	_, err = io.Copy(answer, response.Body)
	if must(s, err); response.StatusCode != http.StatusOK {
		s.Fatalf("%s: %s: %s", path, response.Status, answer)
	}
	return answer.Bytes()
}

// command runs the controller and returns its output, without the harness's cost for each line.
func (s *site) command(args ...string) []byte {
	ctx, cancel := context.WithTimeout(s.ctx, harness.Patience)
	defer cancel()
	var problems strings.Builder
	cmd := exec.CommandContext(ctx, harness.Binary(), args...)
	cmd.Env, cmd.Stderr = []string{}, &problems
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("controller %s: %v: %s", strings.Join(args, " "), err, &problems)
	}
	return out
}

// at adds the flags that take a client command to the node.
func (s *site) at(n *harness.Node, args ...string) []string {
	return slices.Concat(args, []string{"--bootstrap-servers", n.Address}, when(s.adminDir != "", "--tls-dir", s.adminDir))
}

func (s *site) expect(got, want []string) {
	if len(want) == 0 || !slices.Equal(got, want) {
		s.Fatalf("got %d names, from %q, and want %d, from %q", len(got), got[:min(len(got), 5)], len(want), want[:min(len(want), 5)])
	}
}

// holdsAll says why the node, or its mirror under a link, does not show the whole record.
func (s *site) holdsAll(n *harness.Node, link string) error {
	status, err := n.Cluster().GetStatus(s.ctx, &pb.GetStatusRequest{Link: link})
	if err != nil {
		return err
	}
	if c := status.Members; int(c.Alive+c.Suspect+c.Dead+c.Left) != len(s.members) || int(status.Items) != 2*len(s.members) {
		return fmt.Errorf("%s has %v and %d items", n.Name, c, status.Items)
	}
	return nil
}
