package metrics

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func scrape(t *testing.T, m *Metrics, lines ...string) string {
	t.Helper()
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range lines {
		if !strings.Contains(w.Body.String(), "\nrollcall_"+line+"\n") {
			t.Errorf("no %s in %s", line, w.Body)
		}
	}
	return w.Body.String()
}

func of(record *membership.State, quorum *pb.DescribeQuorumResponse) *Metrics {
	return New(func() Sample {
		return Sample{Settings: config.Default(), Record: record, Quorum: quorum, Health: new(health.Report)}
	})
}

func TestManyGroupsMakeABoundedNumberOfSeries(t *testing.T) {
	record := membership.NewState()
	for i := range 2000 {
		name := fmt.Sprintf(`"%04d`, i)
		record.Apply(&pb.Change{Members: []*pb.Member{{Id: name, Group: name, State: pb.MemberState_MEMBER_STATE_SUSPECT}}})
	}
	record.Apply(&pb.Change{Roles: []*pb.Role{{Name: "idle"}, {Name: "vacant", Candidates: []*pb.Candidate{{MemberId: `"0000`}}}}})
	text := scrape(t, of(record, nil), `members{state="suspect"} 2000`, `groups 2000`, `roles 2`, `roles_vacant 1`,
		`group_members{group="\"0099",state="suspect"} 1`, `limit_used_ratio{limit="max-members"} 0.01`)
	if series := strings.Count(text, "rollcall_group_members{"); series != 4*maxGroups {
		t.Errorf("%d series of groups", series)
	}
	if strings.Contains(text, "rollcall_voters") {
		t.Error("a node that does not lead describes the quorum")
	}
}

func TestCountersAndTheLeadersGauges(t *testing.T) {
	m := of(membership.NewState(), &pb.DescribeQuorumResponse{Voters: []*pb.Replica{{Id: 1, Reachable: true}, {Id: 2, Lag: 7}}})
	m.Method("Announce").Observe(2*time.Millisecond, context.DeadlineExceeded)
	m.CountEvent(&pb.Event{Kind: pb.EventKind_EVENT_KIND_DEAD})
	m.CountEvent(&pb.Event{Kind: 1000})
	m.OpenStream("Fetch")
	m.OpenStream("Fetch")()
	scrape(t, m, `voters 2`, `voter_reachable{voter="2"} 0`, `voter_lag_entries{voter="2"} 7`, `events_total{kind="dead"} 1`, `streams{method="Fetch"} 1`,
		`request_duration_seconds_bucket{method="Announce",le="0.001"} 0`, `request_duration_seconds_bucket{method="Announce",le="0.0025"} 1`,
		`request_errors_total{method="Announce",reason="TIMEOUT"} 1`,
		// A series that appeared only with the first refusal would hide that refusal from rate().
		`refusals_total{reason="BUSY"} 0`, `refusals_total{reason="UNAUTHENTICATED"} 0`, `refusals_total{reason="PERMISSION_DENIED"} 0`)
}

func BenchmarkCountingACall(b *testing.B) {
	method := of(nil, nil).Method("Heartbeat")
	b.ReportAllocs()
	for b.Loop() {
		began := time.Now()
		method.Observe(time.Since(began), nil)
	}
}
