//go:build linux

package security

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// useRSA certifies a key of 4,096 bits in the place of a node's. A handshake then costs the node
// some ten times what it costs the client, so that one process can play a fleet that outruns the nodes.
func (p pki) useRSA(t testing.TB, name string) {
	files, key := p.files(name), must(rsa.GenerateKey(rand.Reader, 4096))(t)
	ca := must(tls.LoadX509KeyPair(p.path("ca", "ca.crt"), p.path("ca", "ca.key")))(t)
	old := must(tls.LoadX509KeyPair(files.Cert, files.Key))(t).Leaf
	for path, block := range map[string]*pem.Block{
		files.Cert: {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, old, ca.Leaf, key.Public(), ca.PrivateKey))(t)},
		files.Key:  {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)},
	} {
		harness.Must(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	}
}

// When the leader is killed, every member needs a handshake with the next one, and those take
// longer in all than a session timeout. Nobody may die of that.
func BenchmarkEveryMemberConnectsAtOnce(b *testing.B) {
	b.Run("slow nodes", func(b *testing.B) {
		p := newPKI(b)
		p.useRSA(b, "localhost")
		// Real members have processors of their own.
		reconnectAll(b, p, harness.Options{Prepare: func(n *harness.Node) { n.Wrapper = []string{"nice"} }}, 800, 2*time.Second)
	})
	// Here it is the members' one process that falls behind. No node can know that, so their timeout is longer.
	b.Run("crowded process", func(b *testing.B) { reconnectAll(b, newPKI(b), harness.Options{}, 3000, 15*time.Second) })
}

func reconnectAll(b *testing.B, p pki, options harness.Options, count int, timeout time.Duration) {
	s := p.secure(b, options)
	web := identity{files: p.issue(b, "web", "--group", "web")}
	members := make([]*client.Membership, count)
	var joins errgroup.Group
	joins.SetLimit(4)
	for i := range members {
		c := s.client(web)
		joins.Go(func() (err error) {
			members[i], err = c.Join(begin(b), client.Member{ID: fmt.Sprint("web-", i), Group: "web", SessionTimeout: timeout, HeartbeatInterval: timeout / 10})
			return err
		})
	}
	harness.Must(b, joins.Wait())

	s.Leader().Kill()
	killed := time.Now()
	waiting := func(m *client.Membership) bool { return m.LeaseEnd().Before(killed.Add(timeout)) }
	harness.Await(b, "a member to be back", func() bool {
		return slices.ContainsFunc(members, func(m *client.Membership) bool { return !waiting(m) })
	})
	b.ReportMetric(time.Since(killed).Seconds(), "first-back-s")
	harness.Await(b, "all members to be back", func() bool { return !slices.ContainsFunc(members, waiting) })
	b.ReportMetric(time.Since(killed).Seconds(), "all-back-s")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(s.countEvents(b, pb.EventKind_EVENT_KIND_SUSPECT)), "suspicions")
	if dead := s.countEvents(b, pb.EventKind_EVENT_KIND_DEAD); dead > 0 {
		b.Errorf("%d living members died", dead)
	}
}
