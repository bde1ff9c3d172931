//go:build linux

package jepsen

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/check"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

const (
	// loyalTimeout ends while a leader that is cut off may still believe that it leads.
	loyalTimeout  = 600 * time.Millisecond
	registerPause = 150 * time.Millisecond
	maxBeats      = 6
)

// Each node has two members that make unary calls to it alone. One beats for as long as it may. The
// other falls silent, and comes back as a new process as soon as its id is free.
func init() {
	workloads = append(workloads, workload{kinds: []history.Kind{history.Register, history.Beat, history.Probe}, start: func(r *run) {
		for _, n := range r.nodes {
			r.spawnAt(n, "loyal", func(p *process, conn grpc.ClientConnInterface) {
				p.every(registerPause, func() { p.live(conn, loyalTimeout, -1) })
			})
			r.spawnAt(n, "fickle", func(p *process, conn grpc.ClientConnInterface) {
				p.every(registerPause, func() {
					p.live(conn, pick[time.Duration](p.dice, 100, 400, 1500, 1500, 3000)*time.Millisecond, p.IntN(maxBeats))
				})
			})
		}
		r.working.Go(func() { r.process("probe").byStints((*process).probe) })
	}})
}

// A session is a member that speaks the protocol by hand.
type session struct {
	*process
	members                pb.MembersClient
	id, group, incarnation string
	timeout                time.Duration

	history.Lease
	update func(history.Lease)
}

func (s *session) register() error {
	op, err := s.do(history.Op{Kind: history.Register, Member: s.id}, func(ctx context.Context, op *history.Op) error {
		answer, err := s.members.Register(ctx, &pb.RegisterRequest{Id: s.id, Group: s.group, Incarnation: s.incarnation, SessionTimeout: durationpb.New(s.timeout)})
		op.Epoch = answer.GetEpoch()
		return err
	})
	if err == nil {
		s.Lease = history.Lease{Span: history.Span{From: op.Until}, Member: s.id, Epoch: op.Epoch, Timeout: s.timeout}
		s.update = s.Recorder.Lease(s.Lease)
		s.renew(op)
	}
	return err
}

// renew counts the lease from when the call was sent. This clock is true, and the leader's at most 1% fast.
func (s *session) renew(op history.Op) {
	s.Until = op.From + s.timeout - s.timeout/100
	s.update(s.Lease)
}

func (s *session) beat() error {
	op, err := s.do(history.Op{Kind: history.Beat, Member: s.id, Epoch: s.Epoch}, func(ctx context.Context, _ *history.Op) error { return s.sendBeat(ctx) })
	if err == nil {
		s.renew(op)
	}
	return err
}

func (s *session) sendBeat(ctx context.Context) error {
	_, err := s.members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: s.id, Epoch: s.Epoch, Incarnation: s.incarnation})
	return err
}

func (s *session) leave(ctx context.Context) error {
	if s.Epoch == 0 {
		return nil
	}
	s.Until = min(s.Until, s.Now())
	s.update(s.Lease)
	_, err := s.members.Leave(ctx, &pb.LeaveRequest{Id: s.id, Epoch: s.Epoch, Incarnation: s.incarnation})
	return err
}

// live is one process's life: it registers, and beats so many times or, if that is negative, until it is dead.
func (p *process) live(conn grpc.ClientConnInterface, timeout time.Duration, beats int) {
	s := &session{process: p, members: pb.NewMembersClient(conn), id: p.name, group: churnGroup, incarnation: rand.Text(), timeout: timeout}
	if s.register() != nil {
		return
	}
	answered := true
	for ; beats != 0 && sleep.For(p.work, timeout/4); beats-- {
		err := s.beat()
		if errors.Is(refusal(err), client.ErrStaleEpoch) {
			return
		}
		answered = answered && err == nil
	}
	if answered { // Otherwise a beat may still be on its way.
		silence := history.Silence{Member: s.id, Epoch: s.Epoch, Since: p.Now(), Timeout: timeout}
		p.Edit(func(h *history.History) { h.Silences = append(h.Silences, silence) })
	}
}

// probe keeps showing whether a leader works: it has a beat acknowledged, and then a write that changes nothing.
func (p *process) probe() {
	s := &session{process: p, id: p.name, group: "probes", incarnation: rand.Text(), timeout: time.Minute}
	defer p.retire(s.leave)
	for err := errUnsure; sleep.For(p.work, check.ProbePause); {
		if err != nil {
			s.members = pb.NewMembersClient(pick(p.dice, p.voters...).direct)
		}
		if s.Epoch == 0 {
			err = s.register()
			continue
		}
		_, err = p.do(history.Op{Kind: history.Probe}, func(ctx context.Context, op *history.Op) error {
			if err := s.sendBeat(ctx); err != nil {
				return err
			}
			answer, err := s.members.SetReady(ctx, &pb.SetReadyRequest{Id: s.id, Epoch: s.Epoch, Incarnation: s.incarnation})
			op.Revision = answer.GetRevision()
			return err
		})
	}
}
