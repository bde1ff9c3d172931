package links_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/links"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var often = durationpb.New(10 * time.Millisecond)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func join(t *testing.T, c *rollcalltest.Cluster, id, group string) *client.Membership {
	t.Helper()
	m, err := c.Client().Join(t.Context(), client.Member{ID: id, Group: group, SessionTimeout: time.Minute})
	must(t, err)
	return m
}

// A quorum stands in for Raft, so that every log entry and every goroutine of a link can be counted.
type quorum struct {
	t *testing.T

	mu sync.Mutex
	// The first replica leads.
	replicas []*replica.Replica
	entries  map[string]int
	ctx      context.Context
	stop     func()
}

func newQuorum(t *testing.T) *quorum {
	q := &quorum{t: t, replicas: []*replica.Replica{replica.New(1, 1<<20), replica.New(2, 1<<20)}, entries: map[string]int{}}
	q.lead()
	t.Cleanup(func() { q.stop() })
	return q
}

func (q *quorum) Term() uint64                  { return 1 }
func (q *quorum) Context() context.Context      { return q.ctx }
func (q *quorum) Confirm(context.Context) error { return nil }

func (q *quorum) Propose(encoded []byte, _ bool, done func(any, error)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var command storepb.Command
	if err := proto.Unmarshal(encoded, &command); err != nil {
		q.t.Error(err)
	}
	switch command.GetLinkWork().GetWork().(type) {
	case *storepb.LinkWork_Batch, *storepb.LinkWork_MirrorCondition:
		q.entries["mirror"]++
	case *storepb.LinkWork_Heartbeat, *storepb.LinkWork_HeartbeatCondition:
		q.entries["heartbeats"]++
	case *storepb.LinkWork_Checkpoint:
		q.entries["checkpoints"]++
	default:
		q.entries["other"]++
	}
	for i, r := range q.replicas {
		if results, err := r.Apply(1, [][]byte{encoded}); i == 0 {
			done(results[0], err)
		}
	}
}

func (q *quorum) count(kind string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries[kind]
}

// lead begins a spell, whose goroutines and all that they start bear the test's name.
func (q *quorum) lead() {
	ctx, cancel := context.WithCancel(context.Background())
	q.ctx = ctx
	runner := links.NewRunner(q, links.Config{Replica: q.replicas[0], ClusterID: func() string { return "downstream" },
		RequestTimeout: 2 * time.Second, RetryBackoff: 20 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	q.replicas[0].Listen(func(_ *membership.Machine, c *pb.Change) {
		for _, e := range c.Events {
			runner.Notice(e)
		}
	}, nil)
	var spell sync.WaitGroup
	spell.Go(func() { pprof.Do(ctx, pprof.Labels("test", q.t.Name()), func(context.Context) { runner.Run() }) })
	q.stop = func() { cancel(); spell.Wait() }
}

func (q *quorum) failOver() {
	q.stop()
	q.replicas[0], q.replicas[1] = q.replicas[1], q.replicas[0]
	q.lead()
}

func (q *quorum) restart() {
	q.stop()
	for i, old := range q.replicas {
		var snapshot bytes.Buffer
		must(q.t, old.Snapshot()(&snapshot))
		q.replicas[i] = replica.New(int32(i), 1<<20)
		must(q.t, q.replicas[i].Restore(&snapshot))
	}
	q.lead()
}

func (q *quorum) set(r *pb.SetLinkRequest) {
	_, err := leader.Apply(q.ctx, q, &storepb.Command{Op: &storepb.Command_SetLink{SetLink: r}}, false)
	must(q.t, err)
}

func (q *quorum) link() membership.Link { return q.replicas[0].Feed().Freeze().Link("up") }

var stackCount = regexp.MustCompile(`(?m)^(\d+) @`)

// goroutines counts those of the spell whose stacks hold the text.
func (q *quorum) goroutines(text string) (count int) {
	var profile strings.Builder
	must(q.t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, fmt.Sprintf(`"test":%q`, q.t.Name())) && strings.Contains(stack, text) {
			n, _ := strconv.Atoi(stackCount.FindStringSubmatch(stack)[1])
			count += n
		}
	}
	return count
}
