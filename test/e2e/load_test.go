//go:build linux

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// writePause keeps a load from taking the whole machine.
const writePause = 2 * time.Millisecond

// A load is a few members that keep announcing new keys.
type load struct {
	stop   func()
	reader *client.Client

	mu     sync.Mutex
	writes []write
}

type write struct {
	key         string
	sent, acked time.Time
}

func startLoad(t testing.TB, c *harness.Cluster, writers int) *load {
	t.Helper()
	l := &load{reader: c.Client("load")}
	members := make([]*client.Membership, writers)
	for i := range members {
		members[i] = join(t, l.reader, client.Member{ID: fmt.Sprint("writer-", i), Group: "load"})
	}
	l.stop = background(t, func(ctx context.Context) {
		var all sync.WaitGroup
		for _, m := range members {
			all.Go(func() { l.write(ctx, t, m) })
		}
		all.Wait()
	})
	l.awaitProgress(t)
	return l
}

func (l *load) write(ctx context.Context, t testing.TB, m *client.Membership) {
	for i := 0; ; i++ {
		w := write{key: fmt.Sprintf("load/%s/%d", m.ID(), i), sent: time.Now()}
		if err := m.Announce(ctx, client.Item{Key: w.key}); err != nil {
			if ctx.Err() == nil {
				t.Errorf("announce %s: %v", w.key, err)
			}
			return
		}
		l.mu.Lock()
		w.acked = time.Now()
		l.writes = append(l.writes, w)
		l.mu.Unlock()
		time.Sleep(writePause)
	}
}

// acked returns the acknowledged writes, in order.
func (l *load) acked() []write {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.writes)
}

// awaitProgress waits for more writes than can have been in flight.
func (l *load) awaitProgress(t testing.TB) {
	t.Helper()
	before := len(l.acked())
	await(t, "writes to be acknowledged", func() bool { return len(l.acked()) >= before+50 })
}

// longestGap is the longest time, from the moment on, in which no write was acknowledged.
func (l *load) longestGap(from time.Time) (longest time.Duration) {
	for _, w := range l.acked() {
		if w.acked.After(from) {
			longest, from = max(longest, w.acked.Sub(from)), w.acked
		}
	}
	return longest
}

// finish stops the load, and checks that a new view and the given ones hold every acknowledged
// write. No writer may have registered anew, since it would have put lost writes back.
func (l *load) finish(t testing.TB, views ...*client.View) {
	t.Helper()
	l.awaitProgress(t)
	l.stop()
	revision := status(t, l.reader).Revision
	for _, view := range append(views, openView(t, l.reader, client.Group("load"))) {
		must(t, view.WaitFor(patient(t), revision))
		for _, w := range l.acked() {
			if len(view.Serving(w.key)) != 1 {
				t.Fatalf("the acknowledged write of %s is missing at revision %d", w.key, view.Revision())
			}
		}
	}
	for _, e := range events(t, l.reader, "", pb.EventKind_EVENT_KIND_DEAD) {
		if e.Group == "load" {
			t.Fatalf("a writer died: %v", e)
		}
	}
}

// segments returns the items that one of several members announces. Their keys have 100 bytes, and
// are scattered over the whole key space.
func segments(member, count int) []client.Item {
	random := rand.New(rand.NewPCG(uint64(member), 0))
	items := make([]client.Item, count)
	for i := range items {
		items[i].Key = fmt.Sprintf("segment/%016x/%04d/%070d", random.Uint64(), member, i)
	}
	return items
}

// announceAll has each member of the fleet announce its share of the items, all at once.
func announceAll(t testing.TB, f *fleet, total int) (took time.Duration) {
	t.Helper()
	shares := make([][]client.Item, len(f.members))
	for i := range shares {
		shares[i] = segments(i, total/len(shares))
	}
	ctx, start := within(t, 10*harness.Patience), time.Now()
	inParallel(t, min(len(shares), 256), len(shares), func(i int) error { return f.members[i].Announce(ctx, shares[i]...) })
	return time.Since(start)
}

// metric reads one of a node's metrics that has no labels.
func metric(t testing.TB, n *harness.Node, name string) float64 {
	t.Helper()
	_, text := httpCall(t, http.MethodGet, n.URL("/metrics"), "")
	_, rest, _ := strings.Cut(text, "\n"+name+" ")
	var value float64
	if _, err := fmt.Sscan(rest, &value); err != nil {
		t.Fatalf("%s of %s: %v", name, n.Name, err)
	}
	return value
}
