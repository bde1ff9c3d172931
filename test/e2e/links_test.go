//go:build linux

package e2e

import (
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func awaitPage(t testing.TB, url string, code int, words ...string) {
	t.Helper()
	eventually(t, url, func() error {
		got, text := httpCall(t, http.MethodGet, url, "")
		for _, word := range words {
			if got != code || !strings.Contains(text, word) {
				return fmt.Errorf("%d %.2000s", got, text)
			}
		}
		return nil
	})
}

func TestLinkOutlivesKillsOnBothSidesAndACut(t *testing.T) {
	t.Parallel()
	east := harness.New(t, harness.Options{Proxied: true})
	west := harness.New(t, harness.Options{Name: "west", Network: east.Network, Observers: 1})
	observer, conn := west.Nodes[3], east.Client("writer").Conn()
	code, answer := httpCall(t, http.MethodPost, observer.URL("/v1/admin/links/east"), fmt.Sprintf(`{"upstream": %q}`, harness.Addresses(east.Nodes...)))
	if code != http.StatusOK {
		t.Fatal(code, answer)
	}
	m, writes := register(t, conn, "far"), 0
	view := openView(t, west.Client("reader"), client.Link("east"))
	write := func() {
		writes++
		eventually(t, "a write", func() error {
			_, err := m.put(patient(t), conn, fmt.Sprint("key-", writes), "")
			return err
		})
	}
	wantMirrored := func() {
		t.Helper()
		await(t, "the view of the mirror", func() bool { return view.State().ItemCount() == writes })
		awaitPage(t, observer.URL("/v1/status?link=east"), http.StatusOK, fmt.Sprintf(`"items":"%d"`, writes))
	}
	for _, c := range []*harness.Cluster{east, west} {
		write()
		leader := c.Leader()
		leader.Kill()
		write()
		leader.Start()
		wantMirrored()
	}

	for _, e := range east.Nodes {
		for _, w := range west.Nodes {
			east.Network.Blackhole(e.Name, w.Name)
		}
	}
	write()
	awaitPage(t, observer.URL("/healthcheck"), http.StatusServiceUnavailable, `"isReady":true`, "link east is stale")
	awaitPage(t, observer.URL("/metrics"), http.StatusOK, `rollcall_link_state{link="east",state="stale"} 1`)
	awaitPage(t, observer.URL("/readyz"), http.StatusOK, "")
	awaitPage(t, observer.URL("/v1/members/far?link=east"), http.StatusOK, "MEMBER_STATE_ALIVE")
	east.Network.HealAll()
	wantMirrored()
	awaitPage(t, observer.URL("/healthcheck"), http.StatusOK, `"links":{"isHealthy":true}`)

	// With all off, only new leaders take revisions, and the mirror stays as it is.
	west.MustCLI("links", "set", "east", "--mirror=false", "--heartbeats=false", "--checkpoints=false", "--heartbeat-interval=10ms")
	operator := west.Client("operator")
	off := status(t, operator).Revision
	west.KillAll()
	for _, n := range west.Nodes {
		n.Start()
	}
	observer.AwaitReady()
	_, err := m.put(patient(t), conn, "unmirrored", "")
	must(t, err)
	west.Leader().Kill()
	wantMirrored()
	await(t, "every revision since to be a new leader's", func() bool {
		leaders := uint64(0)
		for _, e := range events(t, operator, "", pb.EventKind_EVENT_KIND_LEADER, pb.EventKind_EVENT_KIND_VOTERS) {
			if e.Revision > off {
				leaders++
			}
		}
		return leaders > 0 && status(t, operator).Revision == off+leaders
	})
}

// BenchmarkAcceptLink links two clusters of three. A change should reach a reader of the mirror in
// under 10 ms (p50), counted from when the write was sent, and a million items should load in under 10 s.
func BenchmarkAcceptLink(b *testing.B) {
	const changes = 1000
	measure(b, harness.Options{}, func(east *harness.Cluster) {
		west := harness.New(b, harness.Options{Name: "west"})
		defer west.KillAll()
		west.MustCLI("links", "set", "east", "--upstream", harness.Addresses(east.Nodes...))
		conn, reader := east.Client("writer").Conn(), west.Client("reader")
		m, view := register(b, conn, "writer"), openView(b, reader, client.Link("east"))
		await(b, "the writer", func() bool { return view.Member("writer") != nil })
		next, stop := iter.Pull(view.ChangesSince(patient(b), view.State()))
		defer stop()
		var times []time.Duration
		for i := range changes {
			sent := time.Now()
			revision, err := m.put(b.Context(), conn, "key", fmt.Sprint(i))
			must(b, err)
			if change, ok := next(); !ok || change.Items.Put[0].Value != fmt.Sprint(i) {
				b.Fatalf("after the write at %d came %v", revision, change)
			}
			times = append(times, time.Since(sent))
		}
		reportTimes(b, "change", 50, times)
		reportTimes(b, "change", 99, times)
		view.Close()

		west.MustCLI("links", "remove", "east")
		announceAll(b, joinFleet(b, east, 100, client.Member{Group: "store", SessionTimeout: time.Minute}), *itemCount)
		await(b, "the upstream's snapshots", func() bool { return !snapshotting(east) })
		began := time.Now()
		west.MustCLI("links", "set", "east", "--upstream", harness.Addresses(east.Nodes...))
		loaded, err := pb.NewClusterClient(reader.Conn()).GetStatus(within(b, 10*harness.Patience), &pb.GetStatusRequest{Link: "east"})
		if reportTime(b, "load", time.Since(began)); err != nil || loaded.Items != uint64(*itemCount)+1 {
			b.Fatalf("the mirror has %v: %v", loaded, err)
		}
	})
}
