//go:build linux

package security

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/certs"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// overwrite replaces a file in place with the others, one after the other.
func overwrite(t *testing.T, path string, from ...string) {
	var text []byte
	for _, source := range from {
		text = append(text, must(os.ReadFile(source))(t)...)
	}
	harness.Must(t, os.WriteFile(path, text, 0o600))
}

func (s *secured) awaitReloads(t *testing.T, count int) {
	for _, n := range s.Running() {
		harness.Await(t, n.Name+" to reload", func() bool { return strings.Count(n.Process().Stderr.String(), "certificates reloaded") >= count })
	}
}

func TestTheCAIsReplacedWithNoRestartAndNoMemberLost(t *testing.T) {
	ctx, s, next := begin(t), secure(t, harness.Options{Observers: 1, Flags: []string{"--session-timeout", "20s"}}), newPKI(t)
	web := s.pki.issue(t, "web", "--group", "web")
	next.issue(t, "web", "--group", "web")
	left := identity{files: s.pki.issue(t, "left-behind")}
	member := must(s.Client("", client.WithTLSDir(s.pki.path("web"))).Join(ctx, client.Member{ID: "go", Group: "web"}))(t)
	run := s.Spawn("run", "run", "--id", "run", "--group", "web", "--tls-ca", web.CA, "--tls-cert", web.Cert, "--tls-key", web.Key)
	epochs := func() (list []uint64) {
		answer, _ := pb.NewClusterClient(s.client(s.admin).Conn()).ListMembers(ctx, &pb.ListMembersRequest{State: "alive"})
		for _, m := range answer.GetMembers() {
			list = append(list, m.Epoch)
		}
		return list
	}
	harness.Await(t, "both members", func() bool { return len(epochs()) == 2 })
	before, stale := epochs(), must(pb.NewClusterClient(left.dial(t, s.Leader())).Fetch(ctx, &pb.FetchRequest{}))(t)
	must(stale.Recv())(t)

	oldCA, newCA, holders := s.pki.path("ca", "ca.crt"), next.path("ca", "ca.crt"), []string{"localhost", "web", "admin"}
	for step, replace := range []func(name string, files certs.Files){
		func(_ string, files certs.Files) { overwrite(t, files.CA, oldCA, newCA) },
		func(name string, files certs.Files) {
			overwrite(t, files.Key, next.files(name).Key)
			overwrite(t, files.Cert, next.files(name).Cert)
		},
		func(_ string, files certs.Files) { overwrite(t, files.CA, newCA) },
	} {
		for _, name := range holders {
			replace(name, s.pki.files(name))
		}
		s.awaitReloads(t, step+1)
	}

	// Connections made under the old CA are ended, and it gets no new ones.
	for _, err := stale.Recv(); err == nil; _, err = stale.Recv() {
	}
	harness.Must(t, ctx.Err())
	left.files.CA = newCA
	if _, err := pb.NewClusterClient(left.dial(t, s.Leader())).GetStatus(ctx, &pb.GetStatusRequest{}); outcome(err) != noConnection {
		t.Errorf("a certificate of the old CA got %v", err)
	}

	// A new leader needs new connections from everyone.
	s.Leader().Kill()
	for _, n := range s.Running() {
		n.AwaitReady()
	}
	killed := time.Now()
	harness.Must(t, member.Announce(ctx, client.Item{Key: "k"}))
	harness.Await(t, "the new leader to hear from run", func() bool {
		m, _ := pb.NewClusterClient(s.client(s.admin).Conn()).GetMember(ctx, &pb.GetMemberRequest{Id: "run"})
		return m.GetLastHeard().AsTime().After(killed) && len(epochs()) == 2
	})
	if after := epochs(); !slices.Equal(after, before) || !run.Running() || s.countEvents(t, pb.EventKind_EVENT_KIND_DEAD) > 0 {
		t.Errorf("the epochs were %v, and are %v", before, after)
	}
}

func TestHealthNamesAHalfWrittenPairAndANearExpiry(t *testing.T) {
	s := secure(t, harness.Options{Voters: 1, Flags: []string{"--healthcheck-interval", "10ms"}})
	n, files := s.Nodes[0], s.pki.files("localhost")
	awaitHealth := func(words string) {
		harness.Await(t, words, func() bool { return strings.Contains(s.anonymous().browse(t, n).get(t, "/healthcheck"), words) })
	}
	expiry := func() time.Duration {
		return time.Until(time.Unix(int64(s.admin.browse(t, n).metric(t, `certificate_expiry_timestamp_seconds{certificate="node"}`)), 0))
	}
	awaitHealth(`"certificates":{"isHealthy":true}`)
	controller(t, "certs", "node", "localhost", "--dir", string(s.pki), "--out", s.pki.path("short"), "--valid-for", "5m")

	overwrite(t, files.Cert, s.pki.files("short").Cert)
	awaitHealth("the earlier ones still are")
	if left := expiry(); left < 364*24*time.Hour {
		t.Errorf("with half a pair, the certificate in use has %v left", left)
	}
	overwrite(t, files.Key, s.pki.files("short").Key)
	awaitHealth("renew it")
	if left, ready := expiry(), s.anonymous().browse(t, n).get(t, "/readyz"); left > 5*time.Minute || ready != "ok\n" {
		t.Errorf("the new certificate has %v left, and readiness is %q", left, ready)
	}
}
