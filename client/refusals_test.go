package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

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

// A caller makes the first attempt at its own write, and the member's goroutine the rest.
func TestAWriteKeepsItsNumberWhenItsCallerGivesUpOrIsCutOff(t *testing.T) {
	ctx, node := begin(t), newFake(t, 0)
	c := dial(t, node.address)
	answer := func(call batched, reply *pb.Reply) {
		reply.Id = call.Id
		ok(t, call.stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{reply}}))
	}
	var m *client.Membership
	joined := inBackground(func() (err error) {
		m, err = c.Join(ctx, client.Member{ID: "a"})
		return err
	})
	hour := durationpb.New(time.Hour)
	answer(receive(t, node.calls), &pb.Reply{Response: must(proto.Marshal(&pb.RegisterResponse{Epoch: 1, SessionTimeout: hour, HeartbeatInterval: hour}))(t)})
	ok(t, receive(t, joined))
	announce := func(ctx context.Context, key string) <-chan error {
		return inBackground(func() error { return m.Announce(ctx, client.Item{Key: key}) })
	}
	expect := func(key string, sequence uint64) batched {
		t.Helper()
		call, request := receive(t, node.calls), new(pb.AnnounceRequest)
		ok(t, proto.Unmarshal(call.Request, request))
		is(t, "the write", fmt.Sprint(request.Put[0].Key, " ", request.Sequence), fmt.Sprint(key, " ", sequence))
		return call
	}

	leaving, giveUp := context.WithCancel(ctx)
	first := announce(leaving, "first")
	expect("first", 1)
	second := announce(ctx, "second")
	giveUp()
	fails(t, receive(t, first), client.ErrUnknownOutcome)
	expect("first", 1).succeed(t)
	expect("second", 2).succeed(t)
	ok(t, receive(t, second))

	third := announce(ctx, "third")
	expect("third", 3).end <- fault.UnknownOutcome.Errorf("cut off")
	answer(expect("third", 3), &pb.Reply{Error: must(proto.Marshal(fault.Unauthenticated.Errorf("refused").GRPCStatus().Proto()))(t)})
	fails(t, receive(t, third), client.ErrUnknownOutcome)
	fourth := announce(ctx, "fourth")
	expect("fourth", 4).succeed(t)
	ok(t, receive(t, fourth))

	last := announce(t.Context(), "last")
	expect("last", 5)
	fails(t, m.Leave(brief(t, 10*time.Millisecond)), context.DeadlineExceeded)
	fails(t, receive(t, last), client.ErrLeft)
}
