//go:build linux

package recovery

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/certs"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

const incarnation = "the one run of this member"

// A securedNode is a one-voter cluster with TLS, and its admin's client.
type securedNode struct {
	*harness.Node
	t       *testing.T
	cluster *harness.Cluster
	admin   *client.Client
	certs   string
}

func newSecuredNode(t *testing.T) securedNode {
	dir := t.TempDir()
	succeed(t, "certs", "init", "localhost", "--dir", dir)
	store, err := certs.Open(certs.Files{}.Or(filepath.Join(dir, "admin")))
	harness.Must(t, err)
	c := harness.Plan(t, harness.Options{Voters: 1, Flags: []string{"--tls-dir", filepath.Join(dir, "localhost")}})
	c.Node(1).Start()
	return securedNode{c.Node(1), t, c, c.Client("admin", client.WithTLS(store.Current().ClientConfig())), dir}
}

func (s securedNode) cli(args ...string) string {
	s.t.Helper()
	return s.cluster.MustCLI(append(args, "--tls-dir", filepath.Join(s.certs, "admin"))...)
}

// fill adds a member with items and a role, one that has left, and an access token.
func (s securedNode) fill(part string) {
	ctx, members := patient(s.t), pb.NewMembersClient(s.admin.Conn())
	done := func(_ any, err error) { harness.Must(s.t, err) }
	joined, err := members.Register(ctx, &pb.RegisterRequest{Id: part, Incarnation: incarnation, Address: part + ":9000", Group: "store",
		Labels: map[string]string{"zone": "é"}, SessionTimeout: durationpb.New(time.Minute)})
	harness.Must(s.t, err)
	done(members.Announce(ctx, &pb.AnnounceRequest{Id: part, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 1,
		Put: []*pb.Item{{Key: "shard/1", Value: part}, {Key: "shard/" + part}}}))
	won, err := members.Campaign(ctx, &pb.CampaignRequest{Id: part, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 2, Role: part, Priority: 3})
	harness.Must(s.t, err)
	done(members.SetRoleData(ctx, &pb.SetRoleDataRequest{Id: part, Epoch: joined.Epoch, Incarnation: incarnation, Sequence: 3,
		Role: part, Token: won.Token, Data: "data in the " + part}))
	done(members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: part, Epoch: joined.Epoch, Incarnation: incarnation, Positions: map[string]int64{"offset": 42}}))
	gone, err := s.admin.Join(ctx, client.Member{ID: part + "-gone"})
	harness.Must(s.t, err)
	harness.Must(s.t, gone.Leave(ctx))
	s.cli("tokens", "create", part+"-reader")
	harness.Await(s.t, "the position to be logged", func() bool { return strings.Contains(s.cli("members", "show", part), "offset") })
}

// makeFixtures backs a cluster up, and restores it to get a snapshot, to which it adds a log.
func makeFixtures(t *testing.T, path string) {
	harness.Must(t, os.RemoveAll(path))
	harness.Must(t, os.MkdirAll(path, 0o755))
	s, upstream, file := newSecuredNode(t), newSecuredNode(t), filepath.Join(path, fixtureBackup)
	awaitMirror := func(part string) {
		harness.Await(t, "the mirror", func() bool {
			return strings.Contains(s.cluster.CLI("items", "--link", "east", "--tls-dir", filepath.Join(s.certs, "admin")).Stdout, "shard/"+part)
		})
	}
	s.fill("snapshot")
	upstream.fill("east-1")
	token, err := pb.NewAdminClient(upstream.admin.Conn()).CreateToken(patient(t), &pb.CreateTokenRequest{Name: "link", Access: "reader"})
	harness.Must(t, err)
	_, err = pb.NewAdminClient(s.admin.Conn()).SetLink(patient(t), &pb.SetLinkRequest{Name: "east", Upstream: upstream.Address,
		Credentials: &pb.LinkCredentials{CaPem: string(readFile(t, filepath.Join(upstream.certs, "admin", "ca.crt"))), Token: token.Secret}})
	harness.Must(t, err)
	awaitMirror("east-1")
	s.cli("backup", file)

	s.Kill()
	s.Wipe()
	expect(t, offline(t, s.Node, "restore", file, "--no-wait"), 0)
	s.Start()
	s.fill("log")
	upstream.fill("east-2")
	awaitMirror("east-2")
	s.Term()

	_, held, err := backup.Read(file)
	harness.Must(t, err)
	writeRecords(t, held, file+heldSuffix)
	writeRecords(t, replay(t, s.Dir), filepath.Join(path, fixtureDir+heldSuffix))
	harness.Must(t, os.Remove(filepath.Join(s.Dir, "lock")))
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	harness.Must(t, archive.AddFS(os.DirFS(s.Dir)))
	harness.Must(t, archive.Close())
	harness.Must(t, os.WriteFile(filepath.Join(path, fixtureDir), packed.Bytes(), 0o644))
}
