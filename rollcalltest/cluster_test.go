package rollcalltest_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/rollcalltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestExpireEndsTheEpochAndTheMemberComesBack(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	host := rollcalltest.Start(t, rollcalltest.SessionTimeout(time.Second)).Host()
	m, err := host.Client().Join(ctx, client.Member{ID: "a"})
	if err != nil {
		t.Fatal(err)
	}
	first := m.Epoch()
	host.Expire("a")
	if err := m.Announce(ctx, client.Item{Key: "k"}); err != nil || m.Epoch() <= first {
		t.Fatalf("Announce = %v in epoch %d, want success in an epoch after %d", err, m.Epoch(), first)
	}
}

func TestAStoppedQuorumResumesWithItsData(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster := rollcalltest.Start(t, rollcalltest.Nodes(3))
	c := cluster.Client()
	if _, err := c.Join(ctx, client.Member{ID: "a"}); err != nil {
		t.Fatal(err)
	}
	leader := cluster.Leader()
	if cluster.Stop(leader); cluster.Leader() == leader {
		t.Fatalf("node %d is stopped and still leads", leader)
	}
	cluster.Stop()
	if _, err := c.Status(context.Background()); !errors.Is(err, client.ErrUnreachable) {
		t.Fatalf("Status of a stopped cluster = %v, want ErrUnreachable", err)
	}
	cluster.Resume()
	if status, err := c.Status(ctx); err != nil || status.Members.Alive+status.Members.Suspect != 1 {
		t.Fatalf("Status = %v, %v; want one member", status, err)
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		cluster := rollcalltest.Start(b)
		b.StopTimer()
		cluster.Stop()
		b.StartTimer()
	}
}

func TestTheNodesLogToTheGivenLogger(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	rollcalltest.Start(t, rollcalltest.Logger(slog.New(slog.NewTextHandler(&log, nil)))).Stop()
	if !strings.Contains(log.String(), `msg="founding a cluster" node=1`) {
		t.Fatalf("the log is %q", log.String())
	}
}
