// Package api tests the gRPC API on real nodes, as a program with no client library calls it.
package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// everyKind starts a cluster, and returns its leader, a follower and an observer.
func everyKind(t *testing.T) (*harness.Cluster, []*harness.Node) {
	c := harness.New(t, harness.Options{})
	leader := c.Leader()
	return c, []*harness.Node{leader, c.Running(leader)[0], c.Add()}
}

// register makes a member that cannot turn suspect by silence while a test runs.
func register(t *testing.T, n *harness.Node, id string) uint64 {
	t.Helper()
	r, err := pb.NewMembersClient(n.Conn()).Register(t.Context(), &pb.RegisterRequest{Id: id, Incarnation: id,
		SessionTimeout: durationpb.New(time.Minute), HeartbeatInterval: durationpb.New(15 * time.Second)})
	harness.Must(t, err)
	return r.Epoch
}

func announce(t *testing.T, n *harness.Node, id string, epoch uint64, items ...*pb.Item) {
	t.Helper()
	_, err := pb.NewMembersClient(n.Conn()).Announce(t.Context(), &pb.AnnounceRequest{Id: id, Incarnation: id, Epoch: epoch, Put: items})
	harness.Must(t, err)
}

func refused(t *testing.T, err error, reason fault.Reason, words string) {
	t.Helper()
	if e := fault.From(err); e == nil || e.Reason != reason || !strings.Contains(e.Message, words) || !e.NotApplied() {
		t.Errorf("got %#v, want %s with %q", e, reason, words)
	}
}

func TestEveryNodeReadsWhatAnyNodeHasJustWritten(t *testing.T) {
	_, nodes := everyKind(t)
	epoch := register(t, nodes[2], "m")
	for i := range 90 {
		value := fmt.Sprint(i)
		announce(t, nodes[i%3], "m", epoch, &pb.Item{Key: "k", Value: value})
		got, err := nodes[i/3%3].Cluster().ListItems(t.Context(), &pb.ListItemsRequest{Key: "k"})
		if err != nil || len(got.Items) != 1 || got.Items[0].Value != value {
			t.Fatalf("after writing %s: %v, %v", value, got, err)
		}
	}
}

func TestPagesShowOneRevisionWhicheverNodeIsAsked(t *testing.T) {
	_, nodes := everyKind(t)
	// A node can ask another for the next page only once it has heard of it.
	for _, n := range nodes {
		harness.Await(t, n.Name+" to know the observer", func() bool {
			known, err := n.Cluster().GetLeader(t.Context(), &pb.GetLeaderRequest{})
			return err == nil && len(known.Nodes) == 4
		})
	}
	epoch := register(t, nodes[0], "m")
	var items []*pb.Item
	for i := range 1000 {
		items = append(items, &pb.Item{Key: fmt.Sprintf("k%04d", i), Value: strings.Repeat("v", 1000)})
	}
	announce(t, nodes[0], "m", epoch, items...)
	meddle := func(i int) { announce(t, nodes[0], "m", epoch, &pb.Item{Key: fmt.Sprint("later", i)}) }

	listed, revisions := 0, map[uint64]bool{}
	for i, token := 0, ""; i == 0 || token != ""; i++ {
		page, err := nodes[(i+1)%3].Cluster().ListItems(t.Context(), &pb.ListItemsRequest{PageSize: 150, PageToken: token})
		harness.Must(t, err)
		listed, token, revisions[page.Revision] = listed+len(page.Items), page.NextPageToken, true
		meddle(i)
	}
	if listed != 1000 || len(revisions) != 1 {
		t.Errorf("%d items at the revisions %v", listed, revisions)
	}

	polled, resets := 0, 0
	for i, page := 0, (&pb.FetchResponse{Partial: true}); page.Partial; i++ {
		var err error
		page, err = nodes[(i+1)%3].Cluster().Poll(t.Context(), &pb.PollRequest{Cursor: page.Cursor, Prefix: "k"})
		harness.Must(t, err)
		if page.Reset_ {
			resets++
		}
		for _, c := range page.Changes {
			polled += len(c.Items.GetPut())
		}
		meddle(100 + i)
	}
	if polled != 1000 || resets != 1 {
		t.Errorf("a long poll got %d items in %d resets", polled, resets)
	}
}

func TestOnlyAMembersOwnBrokenConnectionMakesItSuspect(t *testing.T) {
	_, nodes := everyKind(t)
	beating := func(n *harness.Node, id string) (pb.Members_SessionClient, context.CancelFunc) {
		epoch := register(t, nodes[0], id)
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := pb.NewMembersClient(n.Conn()).Session(ctx)
		harness.Must(t, err)
		harness.Must(t, stream.Send(&pb.SessionRequest{Sequence: 7, Beats: []*pb.HeartbeatRequest{
			{Id: id, Incarnation: id, Epoch: epoch}, {Id: id, Incarnation: "wrong", Epoch: epoch}}}))
		ack, err := stream.Recv()
		if err != nil || ack.Sequence != 7 || len(ack.Results) != 2 || ack.Results[0].Error != "" || ack.Results[1].Error != "WRONG_INCARNATION" || (ack.Leader == nil) != (n == nodes[0]) {
			t.Fatalf("%s: %v, %v", id, ack, err)
		}
		return stream, cancel
	}
	for _, n := range nodes {
		stream, cancel := beating(n, "goodbye to "+n.Name)
		harness.Must(t, stream.CloseSend())
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			t.Errorf("after the goodbye: %v", err)
		}
		cancel()
		_, cancel = beating(n, "broke at "+n.Name)
		cancel()
	}
	suspects := func(want int) func() error {
		return func() error {
			list, err := nodes[0].Cluster().ListMembers(t.Context(), &pb.ListMembersRequest{State: "Suspect"})
			for _, m := range list.GetMembers() {
				if !strings.HasPrefix(m.Id, "broke") || m.Reason != "its connection broke" {
					t.Fatalf("%v is suspect", m)
				}
			}
			if err != nil || len(list.Members) != want {
				return fmt.Errorf("%v, %w", list, err)
			}
			return nil
		}
	}
	harness.Eventually(t, "three are suspect", suspects(3))

	beating(nodes[1], "its relay is killed")
	beating(nodes[2], "its relay is stopped")
	nodes[1].Kill()
	nodes[2].Term()
	_, cancel := beating(nodes[0], "broke last")
	cancel()
	harness.Eventually(t, "the verdict that follows any on the relayed ones", suspects(4))
}

func TestBatchRefusesCallsOneByOne(t *testing.T) {
	_, nodes := everyKind(t)
	for _, n := range nodes {
		pipe := rpc.NewPipe(n.Conn(), nil)
		defer pipe.Close()
		members := pb.NewMembersClient(pipe)
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() {
				id := fmt.Sprint(n.Name, "-", i)
				if _, err := members.Register(t.Context(), &pb.RegisterRequest{Id: id, Incarnation: id}); err != nil {
					t.Error(err)
				}
				_, err := members.Leave(t.Context(), &pb.LeaveRequest{Id: id, Incarnation: id})
				refused(t, err, fault.StaleEpoch, id)
				refused(t, pipe.Invoke(t.Context(), pb.Cluster_Fetch_FullMethodName, &pb.FetchRequest{}, &pb.FetchResponse{}), fault.Invalid, "not a unary method")
			})
		}
		calls.Wait()
		_, err := members.Announce(t.Context(), &pb.AnnounceRequest{Drop: []string{strings.Repeat("k", rpc.MaxRequestBytes)}})
		refused(t, err, fault.TooLarge, "4 MiB")
		_, err = n.Cluster().GetStatus(metadata.AppendToOutgoingContext(t.Context(), rpc.ClusterIDHeader, "another"), &pb.GetStatusRequest{})
		refused(t, err, fault.WrongCluster, "another")
	}
}

func TestFetchEndsWhenItsNodeIsOutOfTouch(t *testing.T) {
	c, nodes := everyKind(t)
	var streams []pb.Cluster_FetchClient
	for _, n := range nodes[1:] {
		stream, err := n.Cluster().Fetch(t.Context(), &pb.FetchRequest{})
		harness.Must(t, err)
		for _, reset := range []bool{true, false} {
			if page, err := stream.Recv(); err != nil || page.Reset_ != reset || !reset && len(page.Changes) > 0 {
				t.Fatalf("want a reset and then a bookmark, got %v, %v", page, err)
			}
		}
		streams = append(streams, stream)
	}
	for _, n := range c.Running(nodes[1:]...) {
		n.Kill()
	}
	for i, stream := range streams {
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		refused(t, err, fault.NoQuorum, "no quorum")
		status, err := nodes[1+i].Cluster().GetStatus(t.Context(), &pb.GetStatusRequest{Stale: true})
		if err != nil || status.Age.AsDuration() < 400*time.Millisecond {
			t.Errorf("a stale read got %v, %v", status, err)
		}
	}
}

// A stream that was served one request to a round would fall behind a client that sends more often.
func TestTheRequestsOfASessionShareRounds(t *testing.T) {
	_, nodes := everyKind(t)
	for _, n := range nodes {
		const requests = 10_000
		epoch := register(t, nodes[0], n.Name)
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		stream, err := pb.NewMembersClient(n.Conn()).Session(ctx)
		harness.Must(t, err)
		for i := range uint64(requests) {
			harness.Must(t, stream.Send(&pb.SessionRequest{Sequence: i, Beats: []*pb.HeartbeatRequest{{Id: n.Name, Incarnation: n.Name, Epoch: epoch}}}))
		}
		harness.Must(t, stream.CloseSend())
		for i := range uint64(requests) {
			if ack, err := stream.Recv(); err != nil || ack.Sequence != i {
				t.Fatalf("answer %d through %s: %v, %v", i, n.Name, ack, err)
			}
		}
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			t.Errorf("after the goodbye: %v", err)
		}
	}
}

// The encoder of members' commands does not look at text, and nor does the decoder of some requests.
func TestTextThatIsNotUTF8IsRefusedInEveryFieldOfAMembersCall(t *testing.T) {
	leader := harness.New(t, harness.Options{}).Leader()
	epoch, conn := register(t, leader, "m"), leader.Conn()
	positions := map[string]int64{"p": 1}
	requests := map[string]rpc.Message{
		"Register":    &pb.RegisterRequest{Id: "n", Labels: map[string]string{"k": "v"}},
		"Heartbeat":   &pb.HeartbeatRequest{Id: "m", Epoch: epoch, Positions: positions},
		"Announce":    &pb.AnnounceRequest{Id: "m", Epoch: epoch, Put: []*pb.Item{{Key: "k"}}, Drop: []string{"k"}},
		"Campaign":    &pb.CampaignRequest{Id: "m", Epoch: epoch, Role: "r"},
		"Resign":      &pb.ResignRequest{Id: "m", Epoch: epoch, Role: "r", Positions: positions},
		"SetRoleData": &pb.SetRoleDataRequest{Id: "m", Epoch: epoch, Role: "r"},
		"SetReady":    &pb.SetReadyRequest{Id: "m", Epoch: epoch},
		"Drain":       &pb.DrainRequest{Id: "m", Epoch: epoch},
		"Leave":       &pb.LeaveRequest{Id: "m", Epoch: epoch, Positions: positions},
	}
	for _, method := range pb.Members_ServiceDesc.Methods {
		request := requests[method.MethodName].ProtoReflect()
		request.Set(request.Descriptor().Fields().ByName("incarnation"), protoreflect.ValueOfString("m"))
		spoilEach(t, request, func(field protoreflect.FullName) {
			if field.Name() == "incarnation" || field == "rollcall.v1.Item.member_id" {
				return // One is stored as a hash, and the other not at all.
			}
			err := conn.Invoke(t.Context(), "/"+pb.Members_ServiceDesc.ServiceName+"/"+method.MethodName, request.Interface(), new(pb.LeaveResponse))
			if e := fault.From(err); e == nil || !strings.Contains(e.Message, "UTF-8") {
				t.Errorf("%s: %v", field, err)
			}
		})
	}
}

// spoilEach puts bytes that are not UTF-8 in one place after another that takes text, and calls try.
func spoilEach(t *testing.T, m protoreflect.Message, try func(protoreflect.FullName)) {
	bad := protoreflect.ValueOfString("\xff")
	spoil := func(field protoreflect.FieldDescriptor, set func(protoreflect.Value), good protoreflect.Value) {
		if field.Kind() == protoreflect.StringKind {
			set(bad)
			try(field.FullName())
			set(good)
		}
	}
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		switch value := m.Get(field); {
		case (field.IsMap() || field.IsList()) && !m.Has(field):
			t.Fatalf("%s needs an entry in this test", field.FullName())
		case field.IsMap():
			entries := value.Map()
			entries.Set(bad.MapKey(), entries.NewValue())
			try(field.FullName())
			entries.Clear(bad.MapKey())
			spoil(field.MapValue(), func(v protoreflect.Value) { entries.Set(protoreflect.ValueOfString("k").MapKey(), v) }, protoreflect.ValueOfString("v"))
		case field.IsList() && field.Message() != nil:
			spoilEach(t, value.List().Get(0).Message(), try)
		case field.IsList():
			spoil(field, func(v protoreflect.Value) { value.List().Set(0, v) }, value.List().Get(0))
		default:
			spoil(field, func(v protoreflect.Value) { m.Set(field, v) }, value)
		}
	}
}

// The reads of one message share a barrier, which a stale one must not wait for.
func TestReadsInOneBatchMessage(t *testing.T) {
	c, nodes := everyKind(t)
	read := func(n *harness.Node, requests ...*pb.GetMemberRequest) pb.Cluster_BatchClient {
		stream, err := n.Cluster().Batch(t.Context())
		harness.Must(t, err)
		message := new(pb.BatchRequest)
		for i, request := range requests {
			encoded, err := request.MarshalVT()
			harness.Must(t, err)
			message.Calls = append(message.Calls, &pb.Call{Id: uint64(i), Method: pb.Cluster_GetMember_FullMethodName, Request: encoded})
		}
		harness.Must(t, stream.Send(message))
		return stream
	}
	// answered returns the ids of the next calls that are answered, negated for those that failed.
	answered := func(stream pb.Cluster_BatchClient, count int) (ids []int) {
		for len(ids) < count {
			message, err := stream.Recv()
			harness.Must(t, err)
			for _, reply := range message.Replies {
				if ids = append(ids, int(reply.Id)); len(reply.Error) > 0 {
					ids[len(ids)-1] = -1 - int(reply.Id)
				}
			}
		}
		return ids
	}
	for i := range 30 {
		id := fmt.Sprint("m", i)
		register(t, nodes[0], id)
		ids := answered(read(nodes[i%3], slices.Repeat([]*pb.GetMemberRequest{{Id: id}}, 300)...), 300)
		if slices.Sort(ids); ids[0] != 0 || len(slices.Compact(ids)) != 300 {
			t.Fatalf("reads of a member that had just registered were answered: %v", ids)
		}
	}
	for _, n := range c.Running(nodes[0]) {
		n.Kill()
	}
	fresh, stale := &pb.GetMemberRequest{Id: "m0"}, &pb.GetMemberRequest{Id: "m0", Stale: true}
	if ids := answered(read(nodes[0], fresh, fresh, stale), 3); !slices.Equal(ids, []int{2, -1, -2}) {
		t.Errorf("with no quorum the answers were %v; want the stale one first, and both others refused", ids)
	}
}
