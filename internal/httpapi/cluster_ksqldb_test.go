package httpapi_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	isOK      = `{"isOk":true}`
	storeLags = `{"stateStoreLags":{"app_Q1#totals":{"lagByPartition":{"0":{"currentOffsetPosition":40,"endOffsetPosition":42,"offsetLag":2}},"size":1}},"updateTimeMs":1700000000100}`
	emptyLags = `"activeStandbyPerQuery":{},"hostStoreLags":{"stateStoreLags":{},"updateTimeMs":0}`
)

func (n *node) beat(host string, clockMs int64) {
	n.t.Helper()
	n.expect("POST /heartbeat", fmt.Sprintf(`{"hostInfo":%q,"timestamp":%d}`, host, clockMs), 200, isOK)
}

func TestEveryNodeTakesKsqlDBsMessagesAndGivesTheSameStatus(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	for i, n := range nodes {
		n.beat("a:8088", 1700000000000+int64(i))
		n.beat("[::1]:8088", 1)
	}
	nodes[2].expect("POST /lag", `{"ksqlHost":"a:8088","hostStoreLags":`+storeLags+`}`, 200, isOK)
	nodes[1].beat("a:8088", 1700000000200)
	nodes[0].await("GET /clusterStatus", 200, `"a:8088":{"hostAlive":true`, storeLags, `"[::1]:8088":{"hostAlive":true`, emptyLags)
	nodes[0].expect("GET /v1/members/a:8088", "", 200, `"sender-clock":"2023-11-14T22:13:20Z"`, `"heartbeatInterval":"15s"`, `"app_Q1#totals/0":"40"`)

	// A digest may move the last-heard times between two reads, so they are compared at one revision.
	for compared := false; !compared; {
		revision, status := nodes[0].expect("GET /v1/revision", "", 200), map[answer]bool{}
		for _, n := range nodes {
			status[n.expect("GET /clusterStatus", "", 200)] = true
		}
		if compared = revision == nodes[0].expect("GET /v1/revision", "", 200); compared && len(status) != 1 {
			t.Errorf("the nodes disagree: %v", status)
		}
	}

	nodes[1].expect("POST /lag", `{"ksqlHost":"a:8088","hostStoreLags":{"stateStoreLags":{},"updateTimeMs":1700000000099}}`, 200, isOK)
	nodes[1].expect("POST /lag", `{"ksqlHost":"new:8088","hostStoreLags":{"updateTimeMs":5}}`, 200, isOK)
	nodes[1].await("GET /clusterStatus", 200, `"updateTimeMs":5}`, storeLags)
	nodes[1].expect("POST /lag", `{"ksqlHost":"a:8088","hostStoreLags":{"stateStoreLags":{},"updateTimeMs":1700000000101}}`, 200, isOK)
	nodes[2].await("GET /clusterStatus", 200, `{"stateStoreLags":{},"updateTimeMs":1700000000101}`)
}

func TestKsqlDBsBeatsWriteNothingAndCannotTouchOtherMembers(t *testing.T) {
	t.Parallel()
	n := start(t, nil)
	n.register("own:8088")
	n.expect("POST /heartbeat", `{"hostInfo":"own:8088"}`, 409, "ID_IN_USE", "store:9000")
	n.expect("POST /lag", `{"ksqlHost":"own:8088","hostStoreLags":`+storeLags+`}`, 409, "ID_IN_USE")
	for i := range int64(200) {
		n.beat("a:8088", i)
	}
	n.expect("POST /lag", `{"ksqlHost":"a:8088","hostStoreLags":`+storeLags+`}`, 200)
	n.await("GET /clusterStatus", 200, storeLags)
	n.expect("GET /v1/members/own:8088", "", 200, `"group":"store"`, `"positions":{}`)
	// Two registrations were refused, and one of each member succeeded. All other beats only renewed.
	n.expect("GET /metrics", "", 200, `_count{method="Register"} 4`+"\n", `rollcall_events_total{kind="registered"} 2`+"\n")
}

func TestSilentHostGoesDownWhateverItsClockSaysAndComesBack(t *testing.T) {
	t.Parallel()
	n := start(t, func(s *config.Settings) { s.HeartbeatInterval, s.SessionTimeout = 100*time.Millisecond, time.Second })
	n.beat("a:8088", time.Now().Add(time.Hour).UnixMilli())
	n.expect("POST /lag", `{"ksqlHost":"a:8088","hostStoreLags":`+storeLags+`}`, 200)
	n.await("GET /clusterStatus", 200, `"hostAlive":false`, emptyLags)
	n.await("GET /v1/members/a:8088", 200, "MEMBER_STATE_DEAD")
	n.beat("a:8088", 1)
	n.expect("GET /metrics", "", 200, `rollcall_events_total{kind="registered"} 2`+"\n")
}

func BenchmarkClusterStatusOf50000Members(b *testing.B) {
	n := start(b, nil)
	conn, err := rpc.Dial(n.Addr())
	if err != nil {
		b.Fatal(err)
	}
	defer conn.Close()
	var callers errgroup.Group
	callers.SetLimit(256)
	for i := range 50_000 {
		callers.Go(func() error {
			_, err := pb.NewMembersClient(conn).Register(b.Context(), &pb.RegisterRequest{Id: fmt.Sprintf("host-%d:8088", i), Incarnation: "secret"})
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		n.expect("GET /clusterStatus", "", 200, "host-49999:8088")
	}
}
