package replica

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

var secret = membership.SecretOf("secret")

func encoded(b *testing.B, c *storepb.Command) []byte {
	c.Secret, c.Time, c.Capacity = secret[:], 1<<60, &storepb.Capacity{Members: 200_000, Items: 10_000_000, Bytes: 4 << 30}
	raw, err := proto.Marshal(c)
	if err != nil {
		b.Fatal(err)
	}
	return raw
}

func apply(b *testing.B, r *Replica, commands ...[]byte) {
	results, err := r.Apply(1, commands)
	if err != nil || results[0].(*membership.Result).Err != nil {
		b.Fatal(err, results[0])
	}
}

// withMembers returns a replica whose member i has epoch i+1.
func withMembers(b *testing.B, members int) *Replica {
	r := New(1, 16<<20)
	for i := range members {
		apply(b, r, encoded(b, &storepb.Command{Op: &storepb.Command_Register{Register: &storepb.Registration{Request: &pb.RegisterRequest{Id: fmt.Sprint("member-", i)}}}}))
	}
	return r
}

func announcement(b *testing.B, member int, sequence uint64, put ...*pb.Item) []byte {
	return encoded(b, &storepb.Command{Op: &storepb.Command_Announce{Announce: &pb.AnnounceRequest{
		Id: fmt.Sprint("member-", member), Epoch: uint64(member + 1), Sequence: sequence, Put: put}}})
}

func BenchmarkSmallWrites(b *testing.B) {
	const members = 256
	r, entry := withMembers(b, members), [2][][]byte{}
	for i := range 2 * members {
		entry[i%2] = append(entry[i%2], announcement(b, i/2, 0, &pb.Item{Key: fmt.Sprint("key-", i), Value: strings.Repeat("v", 128)}))
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		apply(b, r, entry[i%2]...)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*members), "ns/write")
}

func BenchmarkMillionItems(b *testing.B) {
	const members, each, perRequest = 100, 10_000, 2500
	random, requests := rand.New(rand.NewPCG(1, 1)), make([][]byte, members*each/perRequest)
	for m := range members {
		items := make([]*pb.Item, each)
		for i := range items {
			items[i] = &pb.Item{Key: fmt.Sprintf("segments/%016x%075d", random.Uint64(), i)}
		}
		slices.SortFunc(items, func(a, b *pb.Item) int { return strings.Compare(a.Key, b.Key) })
		for part := range each / perRequest {
			requests[part*members+m] = announcement(b, m, 0, items[part*perRequest:][:perRequest]...)
		}
	}
	live := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	b.ReportAllocs()
	before, r := live(), (*Replica)(nil)
	for b.Loop() {
		r = withMembers(b, members)
		for _, request := range requests {
			apply(b, r, request)
		}
	}
	b.ReportMetric(live()-before, "live-MiB")
	runtime.KeepAlive([]any{r, requests})
}
