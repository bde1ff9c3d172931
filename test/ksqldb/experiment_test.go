//go:build linux

// Package ksqldb repeats ksqlDB's experiment on real processes: three servers beat every 100 ms,
// and one is stopped and started again.
package ksqldb

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

const interval = 100 * time.Millisecond

func TestMain(m *testing.M) { harness.Main(m) }

// serve has a host beat at a node until stop is called, which returns when its last beat was sent.
func serve(b *testing.B, n *harness.Node, host string) (stop func() time.Time) {
	ctx, cancel := context.WithCancel(b.Context())
	last := make(chan time.Time, 1)
	go func() {
		for ticks := time.Tick(interval); ; {
			sent := time.Now()
			response, err := http.Post(n.URL("/heartbeat"), "application/json",
				strings.NewReader(fmt.Sprintf(`{"hostInfo":%q,"timestamp":%d}`, host, sent.UnixMilli())))
			if err == nil {
				response.Body.Close()
			}
			select {
			case <-ticks:
			case <-ctx.Done():
				last <- sent
				return
			}
		}
	}()
	return func() time.Time { cancel(); return <-last }
}

// await returns when a node's /clusterStatus first shows the host so.
func await(b *testing.B, n *harness.Node, host string, alive bool) time.Time {
	for deadline := time.Now().Add(harness.Patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var status struct {
			ClusterStatus map[string]struct{ HostAlive bool }
		}
		response, err := http.Get(n.URL("/clusterStatus"))
		harness.Must(b, err)
		harness.Must(b, json.NewDecoder(response.Body).Decode(&status))
		response.Body.Close()
		if shown, listed := status.ClusterStatus[host]; listed && shown.HostAlive == alive {
			return time.Now()
		}
	}
	b.Fatalf("hostAlive of %s never became %v", host, alive)
	return time.Time{}
}

// "Down" is counted from the host's last beat and "up" from its first, to when another node shows it.
func BenchmarkStopAndRestart(b *testing.B) {
	nodes := harness.New(b, harness.Options{Flags: []string{"--heartbeat-interval", interval.String()}}).Nodes
	defer serve(b, nodes[0], "a:8088")()
	defer serve(b, nodes[1], "b:8088")()
	var downs, ups []time.Duration
	for i := 0; b.Loop(); i++ {
		// A new name each time, since a host that keeps stopping is held to flap.
		host, own, other := fmt.Sprintf("c%d:8088", i), nodes[i%3], nodes[(i+1)%3]
		stop := serve(b, own, host)
		await(b, other, host, true)
		time.Sleep(2 * interval)
		lastBeat := stop()
		downs = append(downs, await(b, other, host, false).Sub(lastBeat))
		restarted := time.Now()
		stop = serve(b, own, host)
		ups = append(ups, await(b, other, host, true).Sub(restarted))
		stop()
	}
	for name, times := range map[string][]time.Duration{"down": downs, "up": ups} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-p50-ms")
		b.ReportMetric(times[len(times)-1].Seconds()*1000, name+"-max-ms")
	}
	b.ReportMetric(0, "ns/op")
}
