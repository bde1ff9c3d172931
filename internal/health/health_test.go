package health

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

// A lamp is a check that a test switches.
type lamp struct {
	broken atomic.Bool
	runs   atomic.Int32
}

func (l *lamp) check(name string, readiness bool) Check {
	return Check{Name: name, Readiness: readiness, Run: func(context.Context) error {
		if l.runs.Add(1); l.broken.Load() {
			return errors.New("it is broken")
		}
		return nil
	}}
}

func get(c *Checker, path string) (int, string) {
	w := httptest.NewRecorder()
	c.Handlers()["GET "+path].ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, strings.TrimSpace(w.Body.String())
}

func TestTenThousandRequestsCauseOneRunInEachInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quorum lamp
		c := New(time.Second, quiet, quorum.check("quorum", true))
		for interval := int32(1); interval <= 3; interval++ {
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() {
					for range 100 {
						if status, body := get(c, "/healthcheck"); status != http.StatusOK {
							t.Errorf("got %d %s", status, body)
						}
						time.Sleep(10 * time.Millisecond)
					}
				})
			}
			callers.Wait()
			if runs := quorum.runs.Load(); runs != interval {
				t.Fatalf("%d runs in %d intervals", runs, interval)
			}
		}
	})
}

func TestEachProbeFollowsItsOwnChecks(t *testing.T) {
	var quorum, links lamp
	c := New(time.Hour, quiet, quorum.check("quorum", true), links.check("links", false))
	expect := func(path string, status int, body string) {
		t.Helper()
		c.Expire()
		if gotStatus, gotBody := get(c, path); gotStatus != status || gotBody != body {
			t.Errorf("%s: got %d %s, want %d %s", path, gotStatus, gotBody, status, body)
		}
	}
	expect("/healthcheck", 200, `{"isHealthy":true,"isReady":true,"details":{"links":{"isHealthy":true},"quorum":{"isHealthy":true}}}`)
	links.broken.Store(true)
	expect("/healthcheck", 503, `{"isHealthy":false,"isReady":true,"details":{"links":{"isHealthy":false,"reason":"it is broken"},"quorum":{"isHealthy":true}}}`)
	expect("/readyz", 200, "ok")
	links.broken.Store(false)
	quorum.broken.Store(true)
	expect("/readyz", 503, "not ready: quorum: it is broken")
	expect("/livez", 200, "ok")
}

func TestHungCheckTimesOutAndIsNotBegunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quorum lamp
		var runs atomic.Int32
		release := make(chan struct{})
		c := New(time.Second, quiet, Check{Name: "storage", Run: func(context.Context) error {
			runs.Add(1)
			<-release
			return nil
		}}, quorum.check("quorum", true))
		for range 3 {
			if got := c.Report().Reasons(); got != "storage: the check has not finished within 500ms" {
				t.Fatalf("got %q", got)
			}
			time.Sleep(time.Second)
		}
		if runs.Load() != 1 {
			t.Errorf("the hung check was begun %d times", runs.Load())
		}
		close(release)
		synctest.Wait()
		if report := c.Report(); !report.Healthy || runs.Load() != 2 {
			t.Errorf("after %d runs: %+v", runs.Load(), report)
		}
	})
}

func TestOnlyChangesAreLogged(t *testing.T) {
	var out bytes.Buffer
	var quorum lamp
	c := New(time.Hour, slog.New(slog.NewTextHandler(&out, nil)), quorum.check("quorum", true))
	for _, broken := range []bool{true, true, false, false, true, true, false, false} {
		quorum.broken.Store(broken)
		c.Expire()
		c.Report()
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 2 || !strings.HasSuffix(lines[0], `fails" check=quorum reason="it is broken"`) || !strings.HasSuffix(lines[1], `passes again" check=quorum`) {
		t.Errorf("got %s", &out)
	}
}

func TestGRPC(t *testing.T) {
	var quorum, links lamp
	links.broken.Store(true)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	New(time.Millisecond, quiet, quorum.check("quorum", true), links.check("links", false)).Register(server)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := rpc.Dial(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	all, err := client.List(t.Context(), &healthpb.HealthListRequest{})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"": "SERVING", "quorum": "SERVING", "links": "NOT_SERVING"} {
		got, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
		if err != nil || got.Status.String() != want || all.Statuses[name].GetStatus() != got.Status {
			t.Errorf("%q: got %v, %v and %v in the list, want %s", name, got, err, all.Statuses[name], want)
		}
	}
	if _, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "disk"}); !errors.Is(fault.From(err), fault.NotFound) {
		t.Errorf("unknown check: %v", err)
	}
	if report, err := Ask(t.Context(), conn); err != nil || report.Reasons() != "links: it is broken" || !report.Ready {
		t.Errorf("got %+v, %v", report, err)
	}

	stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"SERVING", "NOT_SERVING", "SERVING"} {
		if got, err := stream.Recv(); err != nil || got.Status.String() != want {
			t.Fatalf("got %v, %v, want %s", got, err, want)
		}
		quorum.broken.Store(want == "SERVING")
	}
}

func TestSystemdIsToldWhatIsAwaitedAndThenOfReadiness(t *testing.T) {
	// A socket's path is short, and t.TempDir holds the test's name.
	dir, err := os.MkdirTemp("", "notify")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	systemd, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	var quorum lamp
	quorum.broken.Store(true)
	done := make(chan error)
	go func() {
		done <- New(time.Millisecond, quiet, quorum.check("quorum", true)).NotifySystemd(t.Context(), socket)
	}()
	for _, want := range []string{"STATUS=not ready: quorum: it is broken", "READY=1\nSTATUS="} {
		notice := make([]byte, 1024)
		if n, _, err := systemd.ReadFrom(notice); err != nil || string(notice[:n]) != want {
			t.Fatalf("got %q, %v, want %q", notice[:n], err, want)
		}
		quorum.broken.Store(false)
	}
	if err := <-done; err != nil {
		t.Error(err)
	}
}
