package client_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

func TestALongMemberIDCountsForEachItem(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m, set := must(c.Join(ctx, client.Member{ID: strings.Repeat("m", 255)}))(t), make([]client.Item, 33_000)
	for i := range set {
		set[i].Key = fmt.Sprint(i)
	}
	fails(t, m.Update(ctx, set, nil), client.ErrTooLarge, "8 MiB")
	steps := itemSteps(ctx, t, c)
	ok(t, m.Announce(ctx, set[:2500]...))
	is(t, "steps", len(steps()), 3)
}

func TestOnlyTheStateMachineSettlesAnUnknownOutcome(t *testing.T) {
	ctx := begin(t)
	for reason, settled := range map[fault.Reason]bool{fault.Unauthenticated: false, fault.Full: true} {
		node := newFake(t, 0)
		members := pb.NewMembersClient(dial(t, node.address).Conn())
		result := inBackground(func() error {
			_, err := members.Announce(ctx, &pb.AnnounceRequest{Id: "a", Sequence: 1})
			return err
		})
		receive(t, node.calls).end <- fault.UnknownOutcome.Errorf("cut off")
		second, status := receive(t, node.calls), must(proto.Marshal(reason.Errorf("refused").GRPCStatus().Proto()))(t)
		ok(t, second.stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{{Id: second.Id, Error: status}}}))
		err := receive(t, result)
		fails(t, err, reason)
		refusal, _ := errors.AsType[*client.Error](err)
		is(t, "surely not applied after "+string(reason), refusal.NotApplied(), settled)
	}
}

func TestCallsGoOnWhileAFullClusterRefusesTheItemsOfANewEpoch(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.MaxItems(3))
	c, host := cluster.Client(), cluster.Host()
	m := must(host.Client().Join(ctx, client.Member{ID: "a", SessionTimeout: time.Second}))(t)
	ok(t, m.Announce(ctx, items("a1 a2 a3")...))
	first := m.Epoch()
	host.CutOff()
	eventually(t, "the member died", func() bool { return record(ctx, t, c, "a").State == pb.MemberState_MEMBER_STATE_DEAD })
	// Another run under the id drops the retained items, and another member takes their room.
	usurper := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, errors.Join(usurper.Replace(ctx, nil), usurper.Leave(ctx)))
	ok(t, must(c.Join(ctx, client.Member{ID: "b"}))(t).Announce(ctx, items("b1 b2")...))
	host.Reconnect()
	eventually(t, "the member registered anew", func() bool { return m.Epoch() != first })
	ok(t, m.Drop(ctx, "a1"))
	fails(t, m.Replace(ctx, items("a2 a3")), client.ErrFull)
	ok(t, m.Drop(ctx, "a2"))
	eventually(t, "the rest was announced", func() bool { return served(ctx, t, c) == "a3 b1 b2" })
	ok(t, m.Leave(ctx))
}
