package rpc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// An echo is a node that answers each call after a delay, or breaks the stream then.
type echo struct {
	grpc.ClientConnInterface
	delay        time.Duration
	breaks       bool
	opened, open atomic.Int32
}

type echoStream struct {
	grpc.ClientStream
	node  *echo
	ctx   context.Context
	calls chan *pb.Call
}

func (e *echo) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	e.opened.Add(1)
	e.open.Add(1)
	context.AfterFunc(ctx, func() { e.open.Add(-1) })
	return &echoStream{node: e, ctx: ctx, calls: make(chan *pb.Call, 100)}, nil
}

func (s *echoStream) SendMsg(m any) error {
	for _, call := range m.(*pb.BatchRequest).Calls {
		s.calls <- call
	}
	return nil
}

func (s *echoStream) RecvMsg(m any) error {
	select {
	case call := <-s.calls:
		if time.Sleep(s.node.delay); s.node.breaks {
			return errors.New("connection reset")
		}
		m.(Whole).Message.(*pb.BatchResponse).Replies = []*pb.Reply{{Id: call.Id, Response: call.Request}}
		return s.ctx.Err()
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

func TestIdleStreamClosesAndLosesNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, delay := range []time.Duration{0, 10 * idleTime} {
			node := &echo{delay: delay}
			p := NewPipe(node, nil)
			for i := range uint64(50) {
				var answer pb.GetRevisionResponse
				if err := p.Invoke(t.Context(), "m", &pb.GetRevisionResponse{Revision: i}, &answer); err != nil || answer.Revision != i {
					t.Fatalf("call %d: %v, %v", i, &answer, err)
				}
				time.Sleep(time.Duration(i%5) * []time.Duration{idleTime, loneIdleTime}[i/25]) // Some calls come just as the stream closes.
			}
			time.Sleep(3 * idleTime)
			if opened, open := node.opened.Load(), node.open.Load(); opened < 10 || opened >= 50 || open != 0 {
				t.Errorf("%d streams were opened, and %d are open", opened, open)
			}
			p.Close()
		}
	})
}

func TestCallThatWasCutOffHasAnUnknownOutcomeAndOneNeverSentHasNot(t *testing.T) {
	p := NewPipe(&echo{breaks: true}, nil)
	call := func() error { return p.Invoke(t.Context(), "m", &pb.GetRevisionRequest{}, &pb.GetRevisionResponse{}) }
	if err := call(); !errors.Is(err, fault.UnknownOutcome) {
		t.Errorf("cut off: %v", err)
	}
	if p.Close(); !errors.Is(call(), fault.Unreachable) {
		t.Errorf("never sent: %v", call())
	}
}

func TestAVitalCallDoesNotWaitForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPipe(&echo{delay: time.Second}, nil)
		defer p.Close()
		call := func(ctx context.Context) {
			if err := p.Invoke(ctx, "m", &pb.GetRevisionRequest{}, &pb.GetRevisionResponse{}); err != nil {
				t.Error(err)
			}
		}
		var flood sync.WaitGroup
		defer flood.Wait()
		for range 10 {
			flood.Go(func() { call(t.Context()) })
		}
		synctest.Wait()
		began := time.Now()
		if call(WithOrigin(t.Context(), Origin{Vital: true})); time.Since(began) != time.Second {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}
