//go:build linux

package security

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// maxResident is the most memory that the leader may use in any of the benchmarks.
const maxResident = 1536 << 20

// endure runs a load on three voters with TLS, default settings and 1,000 members. It fails if the
// leader changes, a member dies or the leader's memory passes maxResident.
func endure(b *testing.B, load func(*fleet)) {
	f := newFleet(b, 20, 50, harness.Options{})
	done, peak := make(chan struct{}), make(chan int)
	go func() {
		for most := 0; ; time.Sleep(50 * time.Millisecond) {
			select {
			case <-done:
				peak <- most
				return
			default:
				most = max(most, f.leader.Process().RSS())
			}
		}
	}()
	load(f)
	close(done)
	most := <-peak
	f.checkUnharmed(b)
	if most > maxResident {
		b.Errorf("the leader grew to %d MiB", most>>20)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(most>>20), "peak-MiB")
	b.ReportMetric(float64(f.countEvents(b, pb.EventKind_EVENT_KIND_SUSPECT)), "suspicions")
}

// tenfold measures how many calls a second are served, and then offers ten times as many.
func tenfold(b *testing.B, f *fleet, callsPerFrame int, method string, request func(int) proto.Message) {
	const measuring, flooding = 2 * time.Second, 12 * time.Second
	run := func(d time.Duration, streams int, rate float64) (offered, served float64) {
		ctx, cancel := context.WithCancel(b.Context())
		defer time.AfterFunc(d, cancel).Stop()
		counts := f.flood(ctx, b, streams, callsPerFrame, rate, method, request)
		return float64(counts.offered.Load()) / d.Seconds(), float64(counts.served.Load()) / d.Seconds()
	}
	_, capacity := run(measuring, 4, 0)
	offered, served := run(flooding, 32, 10*capacity)
	b.ReportMetric(capacity, "capacity/s")
	b.ReportMetric(offered, "offered/s")
	b.ReportMetric(served, "served/s")
}

func BenchmarkTenfoldWrites(b *testing.B) {
	endure(b, func(f *fleet) {
		tenfold(b, f, 256, pb.Members_Announce_FullMethodName, func(i int) proto.Message { return f.write(fmt.Sprint(i%256), fmt.Sprint(i)) })
	})
}

func BenchmarkTenfoldReads(b *testing.B) {
	endure(b, func(f *fleet) {
		tenfold(b, f, 256, pb.Cluster_GetMember_FullMethodName, func(int) proto.Message { return &pb.GetMemberRequest{Id: f.writer.Id} })
	})
}

func BenchmarkTenfoldListings(b *testing.B) {
	endure(b, func(f *fleet) {
		tenfold(b, f, 4, pb.Cluster_ListMembers_FullMethodName, func(int) proto.Message { return &pb.ListMembersRequest{} })
	})
}

func BenchmarkTenThousandSlowConnections(b *testing.B) {
	endure(b, func(f *fleet) {
		f.fill(b)
		crowd{f.leader, f.web.tls(b), 256 << 10}.gather(b, 10_000)
		operator := f.admin.browse(b, f.leader)
		b.ReportMetric(operator.metric(b, `connections{kind="new"}`)+operator.metric(b, `connections{kind="client"}`), "open")
		time.Sleep(6 * time.Second) // It is longer than a session timeout.
		b.ReportMetric(operator.metric(b, "connections_dropped_total"), "dropped")
	})
}
