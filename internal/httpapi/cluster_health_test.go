package httpapi_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/internal/rpc"
)

const healthy = `{"isHealthy":true,"isReady":true,"details":{"quorum":{"isHealthy":true},"stateMachine":{"isHealthy":true},"storage":{"isHealthy":true}}}`

func TestWithoutAQuorumHealthSaysSoAndLivenessPasses(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	nodes[0].register("private-name")
	for _, n := range nodes {
		n.await("GET /healthcheck", 200, healthy)
		n.await("GET /readyz", 200, "ok")
	}
	if err := nodes[1].Close(); err != nil {
		t.Fatal(err)
	}
	for _, n := range []*node{nodes[0], nodes[2]} {
		report := n.await("GET /healthcheck", 503, `{"isHealthy":false`, `"quorum":{"isHealthy":false,"reason":"no quorum`, `"storage":{"isHealthy":true}`)
		if strings.Contains(string(report), "private-name") {
			t.Errorf("got %s", report)
		}
		n.expect("GET /readyz", "", 503, "not ready: quorum: no quorum")
		n.expect("GET /livez", "", 200, "ok")
		n.expect("GET /metrics", "", 200, "rollcall_has_leader 0", `rollcall_health_check{check="quorum"} 0`)
		n.expect("GET /clusterStatus?stale=true", "", 200, "private-name")
	}
	conn, err := rpc.Dial(nodes[0].Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if report, err := health.Ask(t.Context(), conn); err != nil || report.Ready || !strings.HasPrefix(report.Reasons(), "quorum: no quorum") {
		t.Errorf("over gRPC: %+v, %v", report, err)
	}
}

func TestNodeThatWaitsForItsPeersSaysForWhich(t *testing.T) {
	t.Parallel()
	absent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer absent.Close()
	n := launch(t, func(s *config.Settings) {
		s.NodeID, s.BootstrapServers, s.RequestTimeout = 2, absent.Addr().String(), 100*time.Millisecond
	})
	n.await("GET /readyz", 503, absent.Addr().String(), "stateMachine: the node has not caught up")
	n.expect("GET /livez", "", 200)
}

// Any further run of the checks would notice that the quorum is lost.
func TestTenThousandRequestsRunTheChecksOnce(t *testing.T) {
	t.Parallel()
	first := start(t, nil)
	n := start(t, func(s *config.Settings) {
		s.NodeID, s.BootstrapServers, s.HealthcheckInterval = 2, first.Addr(), time.Hour
	})
	status, report := n.call("GET /healthcheck", "")
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	n.await("GET /v1/leader?wait=0s", 503, "NO_QUORUM")
	for range 10_000 {
		n.expect("GET /healthcheck", "", status, string(report), `"quorum":{"isHealthy":true}`)
	}
}

func TestMetricsAndLogsFollowTheRecord(t *testing.T) {
	t.Parallel()
	n := start(t, nil)
	n.await("GET /healthcheck", 200)
	me := n.register("private-name")
	n.expect("POST /v1/members/private-name/items", me+`,"put":[{"key":"private-key"}]}`, 200)
	n.expect("POST /v1/members/private-name/campaign", me+`,"role":"private-role"}`, 200)
	n.expect("GET /v1/members/nobody", "", 404)
	scraped := n.await("GET /metrics", 200, "rollcall_is_leader 1", "rollcall_voters 1", "rollcall_items 1", "rollcall_roles 1", "rollcall_roles_vacant 0",
		`rollcall_members{state="alive"} 1`, `rollcall_group_members{group="store",state="dead"} 0`, `rollcall_events_total{kind="granted"} 1`,
		`rollcall_request_duration_seconds_count{method="Announce"} 1`, `rollcall_request_errors_total{method="GetMember",reason="NOT_FOUND"} 1`)
	if strings.Contains(string(scraped), "private") {
		t.Errorf("a label names a member, item or role:\n%s", scraped)
	}

	before := n.Logged()
	if strings.Count(before, `msg="member registered"`) != 1 || strings.Count(before, `msg="role granted"`) != 1 {
		t.Error("each change should be logged once")
	}
	for range 100 {
		n.expect("POST /v1/members/private-name/heartbeat", me+`,"positions":{"p":7}}`, 200)
		n.expect("GET /v1/members", "", 200)
	}
	n.await("GET /v1/members/private-name", 200, `"p":"7"`)
	if since := strings.TrimPrefix(n.Logged(), before); since != "" {
		t.Errorf("while all was well, it logged %s", since)
	}
}
