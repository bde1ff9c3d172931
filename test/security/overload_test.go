//go:build linux

package security

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

var minute = durationpb.New(time.Minute)

// unhurried keeps a busy machine from being taken for a failure.
func unhurried(flags ...string) []string {
	return append(flags, "--leader-timeout", "10s", "--disk-timeout", "20s", "--session-timeout", "30s", "--request-timeout", "20s")
}

func busy(t testing.TB, what string, err error) {
	t.Helper()
	if why := fault.From(err); err == nil || why.Reason != fault.Busy || why.RetryAfter <= 0 || !why.NotApplied() {
		t.Errorf("%s: got %v, want BUSY with a hint", what, err)
	}
}

func (f *fleet) beat(ctx context.Context, t testing.TB) {
	t.Helper()
	must(pb.NewMembersClient(f.web.dial(t, f.leader)).Heartbeat(ctx, &pb.HeartbeatRequest{Id: f.writer.Id, Epoch: f.writer.Epoch, Incarnation: f.writer.Incarnation}))(t)
}

func TestWorkIsShedWhileBeatsAndOperatorsGetThrough(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 2, 5, harness.Options{Flags: unhurried("--max-calls", "16")})
	operator := f.admin.browse(t, f.leader)
	flooding, stop := context.WithCancel(ctx)
	result, began := make(chan *tally), time.Now()
	go func() {
		result <- f.flood(flooding, t, 2, 500, 0, pb.Members_Announce_FullMethodName, func(i int) proto.Message { return f.write("k", fmt.Sprint(i)) })
	}()
	harness.Await(t, "refusals", func() bool { return operator.metric(t, `refusals_total{reason="BUSY"}`) > 100_000 })
	for range 20 {
		f.beat(ctx, t)
		must(pb.NewAdminClient(f.leader.Conn()).DrainMember(ctx, &pb.DrainMemberRequest{Id: f.writer.Id}))(t)
	}
	stop()
	// A slow machine only refuses fewer. The first 4,096 and each stream's last message go unpaced.
	counts := <-result
	if most := int64(100_000*time.Since(began).Seconds()) + 4096 + 2*500; counts.served.Load() == 0 || counts.refused.Load() == 0 || counts.refused.Load() > most {
		t.Errorf("%d calls were served and %d refused, of at most %d", counts.served.Load(), counts.refused.Load(), most)
	}
	harness.Await(t, "all room to be given back", func() bool { return operator.metric(t, `load_ratio{limit="max-calls"}`) == 0 })
	f.checkUnharmed(t)
}

func TestStreamsAreLimitedButNotThoseThatKeepMembersAlive(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 0, 0, harness.Options{Voters: 1, Flags: unhurried("--max-streams", "8")})
	conn := f.web.dial(t, f.leader)
	fetching, stop := context.WithCancel(ctx)
	defer stop()
	fetch := func(ctx context.Context) error {
		_, err := must(pb.NewClusterClient(conn).Fetch(ctx, &pb.FetchRequest{}))(t).Recv()
		return err
	}
	for range 8 {
		harness.Must(t, fetch(fetching))
	}
	busy(t, "a ninth fetch", fetch(fetching))
	response, err := f.web.browse(t, f.leader).open(ctx, "GET", "/v1/changes", "")
	harness.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") != "1" {
		t.Errorf("a long poll got %s with %v", response.Status, response.Header)
	}
	f.beat(ctx, t)
	session := must(pb.NewMembersClient(conn).Session(ctx))(t)
	harness.Must(t, session.Send(&pb.SessionRequest{}))
	must(session.Recv())(t)
	stop()
	harness.Eventually(t, "room for a fetch", func() error { return fetch(ctx) })
}

func TestClientsCannotLockPeersOutOrUseUpDescriptors(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 2, 5, harness.Options{Flags: unhurried(),
		Prepare: func(n *harness.Node) { n.Wrapper = []string{"prlimit", "--nofile=256"} }})
	operator, follower := f.admin.browse(t, f.leader), f.Running(f.leader)[0]
	operator.metric(t, `connections{kind="client"}`)
	follower.Kill()
	var err error
	for i := 0; i < 256 && err == nil; i++ {
		_, err = pb.NewClusterClient(f.web.dial(t, f.leader)).GetRevision(ctx, &pb.GetRevisionRequest{})
	}
	busy(t, "one client too many", err)
	crowd{f.leader, f.web.tls(t), 1 << 10}.gather(t, 600)

	f.beat(ctx, t)
	follower.Start()
	follower.AwaitReady()
	f.Add() // An observer needs connections of its own to the leader.
	if dropped, log := operator.metric(t, "connections_dropped_total"), f.leader.Process().Stderr.String(); dropped < 300 || strings.Contains(log, "too many open files") {
		t.Errorf("%v connections were dropped, and the log is\n%s", dropped, log)
	}
	f.checkUnharmed(t)
}

// fill gives listings and resets something large to send.
func (f *fleet) fill(t testing.TB) {
	request := proto.CloneOf(f.writer)
	for i := range 1000 {
		request.Put = append(request.Put, &pb.Item{Key: fmt.Sprint(i), Value: strings.Repeat("v", 500)})
	}
	must(pb.NewMembersClient(f.leader.Conn()).Announce(begin(t), request))(t)
}

func TestSlowClientsHoldBoundedMemory(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 2, 5, harness.Options{Voters: 1, Flags: unhurried("--max-transit-bytes", "16MiB")})
	f.fill(t)
	crowd{f.leader, f.web.tls(t), 1 << 20}.gather(t, 270) // They would hold about 90 MiB.
	operator := f.admin.browse(t, f.leader)
	harness.Await(t, "the slow to be dropped", func() bool {
		return operator.metric(t, `load_ratio{limit="max-transit-bytes"}`) <= 0.5 && operator.metric(t, "connections_dropped_total") >= 45
	})
	must(pb.NewClusterClient(f.client(f.web).Conn()).ListItems(ctx, &pb.ListItemsRequest{}))(t)
	f.checkUnharmed(t)
}

func TestFinishedCallsLeaveNothingInTransit(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 1, 1, harness.Options{Voters: 1, Flags: unhurried()})
	f.fill(t)
	operator := f.admin.browse(t, f.leader)
	for _, cluster := range []pb.ClusterClient{f.leader.Cluster(), pb.NewClusterClient(f.client(f.web).Conn())} {
		for range 10 {
			must(cluster.ListItems(ctx, &pb.ListItemsRequest{}))(t)
			operator.get(t, "/v1/items")
			f.fill(t)
		}
	}
	harness.Await(t, "no more than the scrape to be held", func() bool { return operator.metric(t, `load_ratio{limit="max-transit-bytes"}`)*(256<<20) < 1<<10 })
}

func TestEveryLimitTakesItsLargestValueAndNoMore(t *testing.T) {
	ctx, f := begin(t), newFleet(t, 0, 0, harness.Options{Voters: 1, Flags: unhurried()})
	members, w, text := pb.NewMembersClient(f.web.dial(t, f.leader)), f.writer, func(n int) string { return strings.Repeat("x", n) }
	operators := pb.NewMembersClient(f.leader.Conn())
	numbered := func(n int) (labels map[string]string, positions map[string]int64) {
		labels, positions = map[string]string{}, map[string]int64{}
		for i := range n {
			labels[fmt.Sprint(i)], positions[fmt.Sprint(i)] = "", 1
		}
		return labels, positions
	}
	register := func(r *pb.RegisterRequest) (err error) {
		r.Incarnation = "i"
		_, err = operators.Register(ctx, r)
		return err
	}
	announce := func(r *pb.AnnounceRequest) error { _, err := members.Announce(ctx, r); return err }
	for _, limit := range []struct {
		what string
		most int
		try  func(n int) error
	}{
		{"id", 255, func(n int) error { return register(&pb.RegisterRequest{Id: text(n)}) }},
		{"group", 255, func(n int) error { return register(&pb.RegisterRequest{Id: "a", Group: text(n)}) }},
		{"labels", 64, func(n int) error { l, _ := numbered(n); return register(&pb.RegisterRequest{Id: "b", Labels: l}) }},
		{"bytes of labels", 16 << 10, func(n int) error {
			return register(&pb.RegisterRequest{Id: "c", Labels: map[string]string{"k": text(n - 1)}})
		}},
		{"item key", 1 << 10, func(n int) error { return announce(f.write(text(n), "")) }},
		{"item value", 16 << 10, func(n int) error { return announce(f.write("k", text(n))) }},
		{"role name", 255, func(n int) error {
			_, err := operators.Campaign(ctx, &pb.CampaignRequest{Id: w.Id, Epoch: w.Epoch, Incarnation: w.Incarnation, Role: text(n)})
			return err
		}},
		{"role data", 64 << 10, func(n int) error {
			_, err := pb.NewAdminClient(f.leader.Conn()).OverwriteRoleData(ctx, &pb.OverwriteRoleDataRequest{Role: "r", Data: text(n)})
			return err
		}},
		{"positions", 1024, func(n int) error {
			_, p := numbered(n)
			_, err := members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: w.Id, Epoch: w.Epoch, Incarnation: w.Incarnation, Positions: p})
			return err
		}},
		{"request", 4 << 20, func(n int) error {
			request := proto.CloneOf(w)
			for size := proto.Size(request); n-size > 1000; size += 503 {
				request.Drop = append(request.Drop, text(500))
			}
			request.Drop = append(request.Drop, text(n-proto.Size(request)-3))
			return announce(request)
		}},
	} {
		if at, past := limit.try(limit.most), limit.try(limit.most+1); at != nil || !errors.Is(fault.From(past), fault.TooLarge) {
			t.Errorf("%s: at the limit %v, and past it %v", limit.what, at, past)
		}
	}
}
