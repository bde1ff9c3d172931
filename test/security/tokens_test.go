//go:build linux

package security

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestATokenWorksEverywhereAtOnceAndRevokingItEndsItsStreams(t *testing.T) {
	ctx, s := begin(t), secure(t, harness.Options{Observers: 1, Flags: unhurried()})
	for _, n := range s.places() {
		admin, operator, id := pb.NewAdminClient(s.Leader().Conn()), s.admin.browse(t, n), s.anonymous()
		id.token = must(admin.CreateToken(ctx, &pb.CreateTokenRequest{Name: "t", Access: "member", Groups: []string{"*"}}))(t).Secret
		conn, web := id.dial(t, n), id.browse(t, n)
		cluster, pipe := pb.NewClusterClient(conn), rpc.NewPipe(conn, nil)
		defer pipe.Close()
		cursor := must(cluster.ListItems(ctx, &pb.ListItemsRequest{}))(t).Cursor

		fetch, session := must(cluster.Fetch(ctx, &pb.FetchRequest{}))(t), must(pb.NewMembersClient(conn).Session(ctx))(t)
		harness.Must(t, session.Send(&pb.SessionRequest{}))
		must(session.Recv())(t)
		must(fetch.Recv())(t)
		poll := &pb.PollRequest{Cursor: cursor, Wait: durationpb.New(5 * 60e9)}
		waits := map[string]func() error{
			"Fetch": func() (err error) {
				for err == nil {
					_, err = fetch.Recv()
				}
				return err
			},
			"Session":       func() error { _, err := session.Recv(); return err },
			"Poll":          func() error { _, err := cluster.Poll(ctx, poll); return err },
			"Poll in Batch": func() error { _, err := pb.NewClusterClient(pipe).Poll(ctx, poll); return err },
			"HTTP poll": func() error {
				status, _, err := web.call(ctx, "GET", "/v1/changes?wait=300s&cursor="+cursor, "")
				if status == http.StatusUnauthorized {
					return fault.Unauthenticated.Errorf("401")
				}
				return err
			},
			"events": func() error {
				response, err := web.open(ctx, "GET", "/v1/changes", "", "Accept", "text/event-stream")
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if text, _ := io.ReadAll(response.Body); bytes.Contains(text, []byte(fault.Unauthenticated)) {
					return fault.Unauthenticated.Errorf("an error event")
				}
				return nil
			},
		}
		ended := map[string]chan error{}
		for what, wait := range waits {
			end := make(chan error, 1)
			ended[what] = end
			go func() { end <- wait() }()
		}
		harness.Await(t, "the waits to begin", func() bool {
			return operator.metric(t, `load_ratio{limit="max-streams"}`)*65536 >= float64(len(waits)+2) // With the Batch stream and the scrape.
		})

		if status, body, err := operator.call(ctx, "DELETE", "/v1/admin/tokens/t", ""); status != http.StatusOK {
			t.Fatalf("revoking: %d %s %v", status, body, err)
		}
		for what, end := range ended {
			if err := <-end; what != "Session" && what != "Poll in Batch" {
				refused(t, what+" at "+n.Name, err, fault.Unauthenticated)
			} else if err == nil || ctx.Err() != nil {
				t.Errorf("%s at %s was not ended: %v", what, n.Name, err)
			}
		}
		// The old stream ends a moment after its calls, and cuts off one that comes between.
		if _, err := pb.NewClusterClient(pipe).GetStatus(ctx, &pb.GetStatusRequest{Stale: true}); err == nil {
			t.Errorf("a later call at %s was served", n.Name)
		}
		next := rpc.NewPipe(conn, nil)
		defer next.Close()
		_, err := pb.NewClusterClient(next).GetStatus(ctx, &pb.GetStatusRequest{Stale: true})
		refused(t, "a later call at "+n.Name, err, fault.Unauthenticated)
	}
}

func TestTokensOutliveARestartAndReachANewObserver(t *testing.T) {
	ctx, s := begin(t), secure(t, harness.Options{Voters: 1})
	kept, revoked := s.token(t, "kept"), s.token(t, "revoked")
	s.MustCLI("tokens", "revoke", "revoked", "--tls-dir", s.pki.path("admin"))
	s.Nodes[0].Kill()
	s.Nodes[0].Start()
	s.Nodes[0].AwaitReady()
	for _, n := range []*harness.Node{s.Nodes[0], s.Add()} {
		must(pb.NewClusterClient(kept.dial(t, n)).GetStatus(ctx, &pb.GetStatusRequest{}))(t)
		_, err := pb.NewClusterClient(revoked.dial(t, n)).GetStatus(ctx, &pb.GetStatusRequest{})
		refused(t, "the revoked token", err, fault.Unauthenticated)
	}
	if list := s.MustCLI("tokens", "list", "--tls-dir", s.pki.path("admin")); !strings.Contains(list, "kept") || !strings.Contains(list, "cert:admin") || strings.Contains(list, "revoked") {
		t.Errorf("the list is\n%s", list)
	}
}

func TestNoTokenIsMadeWithoutTLS(t *testing.T) {
	result := harness.New(t, harness.Options{Voters: 1}).CLI("tokens", "create", "t")
	if result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "need TLS") {
		t.Errorf("got %+v", result)
	}
}

func TestSecretsAndTheirHashesAreShownToNobody(t *testing.T) {
	const incarnation = "a-secret-incarnation"
	ctx, s := begin(t), secure(t, harness.Options{Observers: 1, Flags: unhurried("--log-level", "debug")})
	const everyKind = "/v1/changes?wait=0s&kind=members,items,roles,heartbeats,events"
	var before pb.FetchResponse
	harness.Must(t, protojson.Unmarshal([]byte(s.admin.browse(t, s.Leader()).get(t, everyKind)), &before))
	id := s.token(t, "spy", "--access", "admin")
	hash := sha256.Sum256([]byte(id.token))

	var shown strings.Builder
	for i, n := range s.places() {
		web := id.browse(t, n)
		for _, call := range [][3]string{
			{"POST", "/v1/members", fmt.Sprintf(`{"id":"m%d","incarnation":%q}`, i, incarnation)},
			{"POST", "/v1/members", `{"id":"m0","incarnation":"` + incarnation + `2"}`},
			{"POST", "/v1/members", `{"id":"m0","incarnation":"` + strings.Repeat(incarnation, 20) + `"}`},
			{"POST", "/v1/members/m0/heartbeat", `{"epoch":1,"incarnation":"` + incarnation + `"}`},
			{"POST", "/v1/members/m0/items", `{"epoch":1,"incarnation":"` + incarnation + `"}`},
			{"POST", "/v1/admin/tokens", `{"access":"reader","name":"` + id.token + `"}`},
			{"DELETE", "/v1/admin/tokens/" + id.token},
			{"GET", "/v1/admin/tokens"}, {"GET", "/v1/members"}, {"GET", "/v1/events"}, {"GET", "/metrics"}, {"GET", "/healthcheck"},
			{"GET", everyKind}, {"GET", "/v1/changes?wait=0s&cursor=" + before.Cursor},
			{"GET", "/v1/changes?wait=0s&group=g&kind=events&cursor=" + before.Cursor},
		} {
			_, body, err := web.call(ctx, call[0], call[1], call[2])
			harness.Must(t, err)
			shown.WriteString(body)
		}
		web.bearer += "X"
		shown.WriteString(web.get(t, "/v1/status"))

		// A node is sent the hash. Neither its filter nor its cursor gets it for anyone else.
		tokens := &pb.Filter{Kinds: []pb.ChangeKind{pb.ChangeKind_CHANGE_KIND_TOKENS}}
		page := must(must(pb.NewClusterClient(identity{files: s.pki.files("localhost")}.dial(t, n)).Fetch(ctx, &pb.FetchRequest{Filter: tokens}))(t).Recv())(t)
		if !bytes.Equal(page.Changes[0].Tokens[0].Hash, hash[:]) {
			t.Errorf("a node got %v", page)
		}
		cluster := pb.NewClusterClient(id.dial(t, n))
		for _, request := range []*pb.FetchRequest{{Filter: tokens}, {Cursor: page.Cursor}} {
			_, err := must(cluster.Fetch(ctx, request))(t).Recv()
			refused(t, "fetching the tokens", err, fault.Denied)
		}
		for _, request := range []*pb.PollRequest{{Kind: []string{"tokens"}}, {Cursor: page.Cursor}} {
			_, err := cluster.Poll(ctx, request)
			refused(t, "polling the tokens", err, fault.Denied)
		}
	}

	var stored strings.Builder
	for _, n := range s.Nodes {
		n.Term()
		shown.WriteString(n.Process().Stderr.String())
		harness.Must(t, filepath.Walk(n.Dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			if err == nil && info.Mode().IsRegular() {
				stored.Write(must(os.ReadFile(path))(t))
			}
			return err
		}))
	}
	if !strings.Contains(shown.String(), `created the admin token \"spy\"`) || !strings.Contains(stored.String(), string(hash[:])) {
		t.Fatal("the search does not cover the feed or the log")
	}
	for _, secret := range []string{incarnation, id.token, hex.EncodeToString(hash[:]), base64.StdEncoding.EncodeToString(hash[:])} {
		if strings.Contains(shown.String(), secret) || strings.Contains(stored.String(), secret) {
			t.Errorf("%s was shown or stored", secret)
		}
	}
}
