//go:build linux

package security

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/health/grpc_health_v1"
	_ "google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	_ "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// What a call needs, and what a caller has. These share nothing with the node's own table.
const (
	nothing = iota
	reading
	acting
	operating
	peering
)

// How a call ends.
const (
	letIn           = "let in"
	unauthenticated = "unauthenticated"
	denied          = "denied"
	noConnection    = "no connection"
)

type caller struct {
	name string
	identity
	has int
	// refusal is what it gets for all that needs more.
	refusal string
}

func (c caller) expects(needs int) string {
	if c.has >= needs {
		return letIn
	}
	return c.refusal
}

func callers(t *testing.T, s *secured) []caller {
	foreign := newPKI(t).files("admin")
	foreign.CA = s.admin.files.CA
	unknown := s.anonymous()
	unknown.token = "rollcall_" + strings.Repeat("A", 26)
	all := []caller{
		{"none", s.anonymous(), nothing, unauthenticated},
		{"unknown token", unknown, nothing, unauthenticated},
		{"foreign CA", identity{files: foreign}, -1, noConnection},
		{"node", identity{files: s.pki.files("localhost")}, peering, ""},
	}
	for _, kind := range []struct {
		name, flags string
		has         int
	}{
		{"reader", "--access reader", reading},
		{"member", "--group web,ksqldb --id-prefix web- --role-prefix web/", acting},
		{"other-group", "--group db --id-prefix web- --role-prefix web/", reading},
		{"other-ids", "--group web,ksqldb --id-prefix db- --role-prefix web/", reading},
		{"operator", "--access admin", operating},
	} {
		flags := strings.Fields(kind.flags)
		all = append(all, caller{kind.name + " certificate", identity{files: s.pki.issue(t, kind.name, flags...)}, kind.has, denied},
			caller{kind.name + " token", s.token(t, kind.name, flags...), kind.has, denied})
	}
	return all
}

func everyRPC() (methods []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if regexp.MustCompile(`^(rollcall|grpc\.health|grpc\.reflection)\.`).MatchString(string(file.Package())) {
			for i := range file.Services().Len() {
				for j, service := 0, file.Services().Get(i); j < service.Methods().Len(); j++ {
					methods = append(methods, service.Methods().Get(j))
				}
			}
		}
		return true
	})
	return methods
}

func needs(m protoreflect.MethodDescriptor) int {
	switch service := m.Parent().Name(); {
	case service == "Health" && m.Name() != "Watch":
		return nothing
	case service == "Members":
		return acting
	case service == "Admin" && m.Name() != "SafeToStop":
		return operating
	case m.ParentFile().Package() == "rollcall.peer.v1":
		return peering
	}
	return reading
}

// requestFor returns a request in the name of the member web-1 that changes nothing if it is let in.
func requestFor(t *testing.T, m protoreflect.MethodDescriptor, epoch uint64) proto.Message {
	member := fmt.Sprintf(`"id":"web-1","epoch":%d,"incarnation":"not its own"`, epoch)
	text := map[protoreflect.Name]string{"Session": `{"beats":[{` + member + `}]}`, "Poll": `{"wait":"0s"}`,
		"SafeToStop": `{"id":1}`, "AddVoter": `{"id":1}`, "RemoveVoter": `{"id":4}`, "TransferLeadership": `{"id":99}`}[m.Name()]
	if text == "" && needs(m) == acting {
		text = `{` + member + `,"group":"web","role":"web/job"}`
	} else if text == "" {
		text = "{}"
	}
	request := dynamicpb.NewMessage(m.Input())
	harness.Must(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(text), request))
	return request
}

func outcome(err error) string {
	switch why := fault.From(err); {
	case err == nil || errors.Is(err, io.EOF):
		return letIn
	case why.Reason == fault.Unauthenticated:
		return unauthenticated
	case why.Reason == fault.Denied:
		return denied
	case strings.Contains(why.Message, "connection error") || strings.Contains(why.Message, "127.0.0.1") && strings.Contains(why.Message, "tcp") ||
		strings.Contains(why.Message, "tls:"):
		return noConnection
	}
	return letIn
}

func fullName(m protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", m.Parent().FullName(), m.Name())
}

func streams(m protoreflect.MethodDescriptor) bool {
	return m.IsStreamingClient() || m.IsStreamingServer()
}

func invoke(ctx context.Context, conn grpc.ClientConnInterface, m protoreflect.MethodDescriptor, request proto.Message) error {
	if !streams(m) {
		return conn.Invoke(ctx, fullName(m), request, new(emptypb.Empty))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fullName(m))
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // RecvMsg reports a failure.
	return stream.RecvMsg(new(emptypb.Empty))
}

type route struct {
	method, path, body string
	needs              int
}

func everyRoute(t *testing.T, epoch uint64) []route {
	routes := []route{
		{"GET", "/livez", "", nothing}, {"GET", "/readyz", "", nothing}, {"GET", "/healthcheck", "", nothing},
		{"GET", "/", "", nothing}, {"GET", "/openapi.json", "", nothing},
		{"GET", "/metrics", "", reading}, {"GET", "/clusterStatus", "", reading}, {"GET", "/v1/prometheus/targets", "", reading},
		{"POST", "/heartbeat", `{"hostInfo":"web-k:8088"}`, acting},
		{"POST", "/lag", `{"ksqlHost":"web-k:8088","hostStoreLags":{"stateStoreLags":{}}}`, acting},
		{"GET", "/v1/admin/backup", "", operating}, {"GET", "/debug/pprof/", "", operating}, {"GET", "/debug/pprof/goroutine", "", operating},
		{"GET", "/debug/pprof/symbol", "", operating}, {"GET", "/debug/pprof/trace?seconds=0.001", "", operating},
	}
	table := must(os.ReadFile("../../proto/rollcall/v1/http.yaml"))(t)
	for _, rule := range regexp.MustCompile(`selector: (\S+)\s+(\w+): (\S+)`).FindAllStringSubmatch(string(table), -1) {
		m := must(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(rule[1])))(t).(protoreflect.MethodDescriptor)
		name := map[int]string{acting: "web-1", reading: "4", operating: "4"}[needs(m)]
		if m.Name() == "AddVoter" {
			name = "1" // It votes already, and node 4 does not.
		}
		r := route{strings.ToUpper(rule[2]), regexp.MustCompile(`\{\w+\}`).ReplaceAllString(rule[3], name), "", needs(m)}
		if r.method != http.MethodGet && r.method != http.MethodDelete {
			r.body = protojson.Format(requestFor(t, m, epoch))
		}
		routes = append(routes, r)
	}
	return routes
}

func httpOutcome(status int, body string, err error) string {
	switch {
	case err != nil:
		return noConnection
	case status == http.StatusUnauthorized:
		return unauthenticated
	case status == http.StatusForbidden && strings.Contains(body, string(fault.Denied)):
		return denied
	}
	return letIn
}

func cliOutcome(result harness.Result) string {
	switch {
	case result.Code == 0:
		return letIn
	case strings.Contains(result.Stderr, "no credentials") || strings.Contains(result.Stderr, "unknown or revoked"):
		return unauthenticated
	case strings.Contains(result.Stderr, " access, and ") || strings.Contains(result.Stderr, "may not act as"):
		return denied
	}
	return noConnection
}

func TestEachCallerIsRefusedAllThatItMayNotDo(t *testing.T) {
	ctx, s := begin(t), secure(t, harness.Options{Observers: 1, Flags: unhurried("--pprof")})
	epoch := must(s.client(s.admin).Join(ctx, client.Member{ID: "web-1", Group: "web"}))(t).Epoch()
	methods, routes := everyRPC(), everyRoute(t, epoch)
	if len(methods) < 40 || len(routes) < 45 {
		t.Fatalf("only %d RPCs and %d routes were found", len(methods), len(routes))
	}
	for i, c := range callers(t, s) {
		check := func(n *harness.Node, what, got string, needs int, detail any) {
			if want := c.expects(needs); got != want {
				t.Errorf("%s, %s at %s: %s, want %s (%.300v)", c.name, what, n.Name, got, want, detail)
			}
		}
		places := s.places()
		for _, n := range places {
			conn, web := c.dial(t, n), c.browse(t, n)
			pipe := rpc.NewPipe(conn, nil)
			for _, m := range methods {
				request := requestFor(t, m, epoch)
				err := invoke(ctx, conn, m, request)
				check(n, fullName(m), outcome(err), needs(m), err)
				if !streams(m) && needs(m) != nothing && m.Name() != "Greet" { // No Batch carries the others.
					err = invoke(rpc.WithOrigin(ctx, rpc.Origin{Hops: uint32(min(1, peering-c.has)), Actor: "another"}), pipe, m, request)
					check(n, "Batch "+fullName(m), outcome(err), needs(m), err)
				}
			}
			pipe.Close()
			for _, r := range routes {
				status, body, err := web.call(ctx, r.method, r.path, r.body)
				check(n, r.method+" "+r.path, httpOutcome(status, body, err), r.needs, fmt.Sprint(body, err))
			}
		}

		n := places[i%len(places)]
		flags := []string{"--bootstrap-servers", n.Address, "--tls-ca", c.files.CA, "--tls-cert", c.files.Cert, "--tls-key", c.files.Key, "--timeout", "20s"}
		if c.refusal == noConnection {
			flags = append(flags, "--timeout", "200ms")
		}
		if c.token != "" {
			file := filepath.Join(t.TempDir(), "token")
			harness.Must(t, os.WriteFile(file, []byte(c.token+"\n"), 0o600))
			flags = append(flags, "--token-file", file)
		}
		for command, needs := range map[string]int{"members": reading, "status": reading, "tokens list": operating, "members undrain web-1": operating,
			fmt.Sprintf("run --id web-run-%d --group web -- true", i): acting} {
			words := strings.Fields(command)
			if words[0] == "run" && c.refusal == noConnection {
				continue // It starts its command while it cannot reach a node.
			}
			result := harness.CLI(t, append(append(words[:1:1], flags...), words[1:]...)...)
			check(n, command, cliOutcome(result), needs, result.Stderr)
		}
	}
}

func TestAMemberStaysWithinItsScope(t *testing.T) {
	ctx, s := begin(t), secure(t, harness.Options{Observers: 1, Flags: unhurried()})
	db := must(s.client(s.admin).Join(ctx, client.Member{ID: "db-1", Group: "db"}))(t)
	harness.Must(t, db.Leave(ctx))
	web := identity{files: s.pki.issue(t, "web", "--group", "web", "--role-prefix", "web/*")}
	places := s.places()
	for i, n := range places {
		members, id := pb.NewMembersClient(web.dial(t, n)), fmt.Sprint("web-", i)
		_, err := members.Register(ctx, &pb.RegisterRequest{Id: "db-1", Group: "web", Incarnation: "a"})
		refused(t, "taking the id of another group's departed member", err, fault.Denied)

		// The next node may not have applied the registration yet.
		epoch := must(members.Register(ctx, &pb.RegisterRequest{Id: id, Group: "web", Incarnation: "a"}))(t).Epoch
		members = pb.NewMembersClient(web.dial(t, places[(i+1)%len(places)]))
		must(members.Campaign(ctx, &pb.CampaignRequest{Id: id, Epoch: epoch, Incarnation: "a", Role: "web/job"}))(t)
		_, err = members.Campaign(ctx, &pb.CampaignRequest{Id: id, Epoch: epoch, Incarnation: "a", Role: "db/primary"})
		refused(t, "standing for another group's role", err, fault.Denied)

		own := &pb.HeartbeatRequest{Id: id, Epoch: epoch, Incarnation: "a"}
		for what, request := range map[string]*pb.SessionRequest{
			"a later beat as another group's member": {Beats: []*pb.HeartbeatRequest{own, {Id: "db-1", Epoch: db.Epoch(), Incarnation: "a"}}},
			"speaking as a relay":                    {Relayed: true},
		} {
			session := must(members.Session(ctx))(t)
			harness.Must(t, session.Send(&pb.SessionRequest{Beats: []*pb.HeartbeatRequest{own}}))
			must(session.Recv())(t)
			harness.Must(t, session.Send(request))
			_, err = session.Recv()
			refused(t, what, err, fault.Denied)
		}
	}
}

func refused(t testing.TB, what string, err error, want fault.Reason) {
	t.Helper()
	if err == nil || fault.From(err).Reason != want {
		t.Errorf("%s: got %v, want %s", what, err, want)
	}
}

func TestOnlyANodeIsBelievedAboutWhoActs(t *testing.T) {
	ctx, s := begin(t), secure(t, harness.Options{Observers: 1, Flags: unhurried()})
	alice := identity{files: s.pki.issue(t, "alice", "--access", "admin")}
	want := map[string]string{}
	for _, n := range s.places() {
		for actor, id := range map[string]identity{"cert:alice": alice, "token:" + n.Name: s.token(t, n.Name, "--access", "admin"), "bob": {files: s.pki.files("localhost")}} {
			pipe, role := rpc.NewPipe(id.dial(t, n), nil), fmt.Sprint("role-", len(want))
			hops := uint32(1)
			if n == s.Nodes[3] && actor == "bob" {
				pipe = rpc.NewPipe(id.dial(t, s.Leader()), nil) // An observer takes no forwarded call.
			}
			must(pb.NewAdminClient(pipe).OverwriteRoleData(rpc.WithOrigin(ctx, rpc.Origin{Hops: hops, Actor: "bob"}), &pb.OverwriteRoleDataRequest{Role: role, Data: "x"}))(t)
			pipe.Close()
			want[role] = actor
		}
		n.Process().AwaitLog("admin call", "OverwriteRoleData", "cert:alice", "OK")
	}
	for _, e := range s.events(t) {
		if e.Actor == want[e.Role] {
			delete(want, e.Role)
		}
	}
	if len(want) > 0 {
		t.Errorf("the events do not name these actors: %v", want)
	}
}

func TestANodeRefusesToStartUnsafely(t *testing.T) {
	p, other := newPKI(t), newPKI(t)
	for want, flags := range map[string][]string{
		"is not loopback":             {"--http-listen", "0.0.0.0:0"},
		"go together":                 {"--tls-cert", p.files("localhost").Cert},
		"is not a node's certificate": {"--tls-dir", p.path("admin")},
		"does not name ctl-9":         {"--tls-dir", p.path("localhost"), "--advertise", "ctl-9.invalid:7400"},
		"signed by a CA in":           {"--tls-dir", p.path("localhost"), "--tls-ca", other.files("admin").CA},
		"is not the unencrypted PEM":  {"--tls-dir", p.path("localhost"), "--tls-key", p.files("admin").Key},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		result := harness.CLI(t, append([]string{"serve", "--data-dir", dir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}, flags...)...)
		if _, err := os.Stat(dir); result.Code == 0 || !strings.Contains(result.Stderr, want) || err == nil {
			t.Errorf("%v: got %+v, want %q and no data directory", flags, result, want)
		}
	}
}

func TestPlainCallersGetNothingFromASecuredNode(t *testing.T) {
	n := secure(t, harness.Options{Voters: 1}).Nodes[0]
	conn := must(rpc.Dial(n.Listen))(t)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if _, err := pb.NewClusterClient(conn).GetStatus(ctx, &pb.GetStatusRequest{}); err == nil {
		t.Error("gRPC answered without TLS")
	}
	if status, _, _ := (browser{client: &http.Client{}, base: n.URL("")}).call(ctx, "GET", "/v1/status", ""); status == http.StatusOK {
		t.Error("HTTP answered without TLS")
	}
}
