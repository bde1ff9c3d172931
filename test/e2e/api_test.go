//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestEveryNodeTakesEveryCall(t *testing.T) {
	bothWays(t, harness.Options{Observers: 1}, func(t *testing.T, c *harness.Cluster) {
		leader := c.Leader()
		for _, n := range c.Nodes {
			id := "via-" + n.Name
			body := fmt.Sprintf(`{"id": %q, "incarnation": %q, "sessionTimeout": "60s"}`, id, incarnation)
			if code, answer := httpCall(t, http.MethodPost, n.URL("/v1/members"), body); code != http.StatusOK {
				t.Fatalf("register through %s: %d %s", n.Name, code, answer)
			}
			for _, reader := range c.Nodes {
				member, err := reader.Cluster().GetMember(patient(t), &pb.GetMemberRequest{Id: id})
				must(t, err)
				_, err = pb.NewMembersClient(reader.Conn()).Heartbeat(patient(t), &pb.HeartbeatRequest{Id: id, Epoch: member.Epoch, Incarnation: incarnation})
				must(t, err)
			}
			_, members := httpCall(t, http.MethodGet, n.URL("/v1/members"), "")
			wantText(t, members, id, "MEMBER_STATE_ALIVE")
			wantText(t, c.MustCLI("members", "--bootstrap-servers", n.Address), id, "alive")

			_, overHTTP := httpCall(t, http.MethodGet, n.URL("/v1/leader"), "")
			for _, text := range []string{overHTTP, c.MustCLI("leader", "-o", "json", "--bootstrap-servers", n.Address)} {
				var answer pb.GetLeaderResponse
				must(t, protojson.Unmarshal([]byte(text), &answer))
				if answer.LeaderId != leader.ID || answer.Address != leader.Address {
					t.Errorf("%s says %s, but %s leads", n.Name, text, leader.Name)
				}
			}
		}
	})
}

func TestBadCallsAreRefusedAndChangeNothing(t *testing.T) {
	bothWays(t, harness.Options{Flags: []string{"--max-items", "2"}}, func(t *testing.T, c *harness.Cluster) {
		follower, ctx := c.Running(c.Leader())[0], patient(t)
		conn := follower.Conn()
		members, m := pb.NewMembersClient(conn), register(t, conn, "holder")
		for _, key := range []string{"a", "b"} {
			_, err := m.put(ctx, conn, key, "")
			must(t, err)
		}
		record := func() string { return c.MustCLI("items") + c.MustCLI("events") }
		before := record()
		refused := func(reason fault.Reason, words ...string) func(any, error) {
			return func(_ any, err error) {
				t.Helper()
				if err == nil {
					t.Fatalf("no error, want %v", reason)
				}
				if wantError(t, fault.From(err), reason, words...); !fault.From(err).NotApplied() {
					t.Errorf("%v does not say that nothing happened", err)
				}
			}
		}
		refused(fault.Invalid, "id")(members.Register(ctx, &pb.RegisterRequest{Incarnation: incarnation}))
		refused(fault.TooLarge, "255")(members.Register(ctx, &pb.RegisterRequest{Id: strings.Repeat("x", 256), Incarnation: incarnation}))
		refused(fault.Invalid, "1m")(members.Register(ctx, &pb.RegisterRequest{Id: "x", Incarnation: incarnation, SessionTimeout: durationpb.New(time.Hour)}))
		refused(fault.IDInUse, m.id)(members.Register(ctx, &pb.RegisterRequest{Id: m.id, Incarnation: "another-" + incarnation}))
		refused(fault.StaleEpoch, "epoch")(members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: m.id, Epoch: m.epoch + 1, Incarnation: incarnation}))
		refused(fault.StaleEpoch, "epoch")(rawMember{m.id, m.epoch + 1}.put(ctx, conn, "a", "changed"))
		refused(fault.WrongIncarnation, m.id)(members.Leave(ctx, &pb.LeaveRequest{Id: m.id, Epoch: m.epoch, Incarnation: "another-" + incarnation}))
		refused(fault.TooLarge, "key", "1024")(m.put(ctx, conn, strings.Repeat("k", 1025), ""))
		refused(fault.TooLarge, "value", "16384")(m.put(ctx, conn, "a", strings.Repeat("v", 16385)))
		refused(fault.TooLarge)(m.put(ctx, conn, "a", strings.Repeat("v", 5<<20)))
		refused(fault.Full, "--max-items")(m.put(ctx, conn, "c", ""))
		refused(fault.WrongCluster, "other")(m.put(metadata.AppendToOutgoingContext(ctx, rpc.ClusterIDHeader, "other"), conn, "a", "changed"))
		refused(fault.Invalid, "cursor")(follower.Cluster().Poll(ctx, &pb.PollRequest{Cursor: "nonsense"}))
		if after := record(); after != before {
			t.Errorf("the record was\n%s\nand is now\n%s", before, after)
		}

		// A full cluster still takes beats and drops.
		_, err := members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: m.id, Epoch: m.epoch, Incarnation: incarnation})
		must(t, err)
		_, err = members.Announce(ctx, &pb.AnnounceRequest{Id: m.id, Epoch: m.epoch, Incarnation: incarnation, Drop: []string{"a"}})
		must(t, err)
		_, err = m.put(ctx, conn, "c", "")
		must(t, err)
	})
}

func TestBadStartsAreRefusedAndChangeNothing(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		up, down, newcomer := c.Node(1), c.Node(3), c.NewNode()
		down.Term()
		join := "--bootstrap-servers=" + up.Address
		for _, bad := range []struct {
			flags []string
			code  int
			cause string
		}{
			{[]string{"--voters", "4@" + newcomer.Address + ",oops"}, 2, "oops"},
			{[]string{"--bootstrap-servers", "127.0.0.1:port"}, 2, "port"},
			{[]string{join, "--advertise", "0.0.0.0:7400"}, 2, "--advertise"},
			{[]string{join, "--listen", up.Listen}, 1, "--listen"},
			{[]string{join, "--data-dir", down.Dir}, 1, "node 3"},
			{[]string{join, "--data-dir", up.Dir, "--node-id", "1"}, 1, "another process"},
			{[]string{join, "--data-dir", down.Dir, "--node-id", "3", "--cluster-id", "other"}, 1, "--cluster-id"},
			{[]string{join, "--cluster-id", "other"}, 1, "--cluster-id"},
			{[]string{join, "--data-dir", t.TempDir(), "--node-id", "2", "--voter"}, 1, "--node-id"},
		} {
			newcomer.Flags = bad.flags
			newcomer.Start()
			wantFailure(t, newcomer.Process().Result(), bad.code, bad.cause)
		}
		down.Start()
		down.AwaitReady()
		if quorum := c.AwaitVoters(c.Nodes[:3]...); len(quorum.Observers) > 0 {
			t.Errorf("a refused node is listed: %v", quorum.Observers)
		}
	})
}

func TestWithNoQuorumCallsSaySoAndStaleReadsAnswer(t *testing.T) {
	bothWays(t, harness.Options{Observers: 1}, func(t *testing.T, c *harness.Cluster) {
		survivor, observer := c.Leader(), c.Node(4)
		m := register(t, survivor.Conn(), "kept")
		view := openView(t, c.Client("view"))
		observer.AwaitReady()
		lost := c.Running(survivor, observer)
		for _, n := range lost {
			n.Kill()
		}
		await(t, "the view to know that it is stale", view.Stale)
		if view.Member(m.id).GetState() != alive {
			t.Errorf("the stale view shows %v", view.Member(m.id))
		}
		failing := c.Spawn("cli", "members", "--timeout", "3s")
		for _, n := range []*harness.Node{survivor, observer} {
			// The check of the state machine can fail first, while the leader still takes writes.
			awaitPage(t, n.URL("/readyz"), http.StatusServiceUnavailable, "quorum: no quorum")
			if code, answer := httpCall(t, http.MethodGet, n.URL("/livez"), ""); code != http.StatusOK {
				t.Errorf("/livez of %s: %d %s", n.Name, code, answer)
			}
			read, ctx := make(chan error, 1), patient(t)
			go func() {
				_, err := n.Cluster().ListMembers(ctx, &pb.ListMembersRequest{})
				read <- err
			}()
			_, err := m.put(ctx, n.Conn(), "refused", "")
			wantError(t, fault.From(err), fault.NoQuorum)
			wantError(t, fault.From(<-read), fault.NoQuorum)
			list, err := n.Cluster().ListMembers(patient(t), &pb.ListMembersRequest{Stale: true})
			if must(t, err); len(list.Members) != 1 || list.Age.AsDuration() < time.Second {
				t.Errorf("a stale read of %s, long after the loss: %v", n.Name, list)
			}
		}
		wantFailure(t, failing.Result(), 1, "leader")
		wantText(t, c.MustCLI("members", "--stale"), m.id)

		lost[0].Start()
		await(t, "the view to be current", func() bool { return !view.Stale() })
		if items := status(t, c.Client("reader")).Items; items != 0 {
			t.Errorf("%d refused writes happened", items)
		}
	})
}
