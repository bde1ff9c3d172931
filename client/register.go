package client

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// holderPoll is how often the holder of a wanted id is looked at.
	holderPoll = 50 * time.Millisecond
	// digestDelay is the longest that the record takes to show when a member was last heard.
	digestDelay = 1500 * time.Millisecond
	// refusalPause is the pause before a member that was refused a new epoch asks again.
	refusalPause = time.Second
)

func (m *Membership) registration() *pb.RegisterRequest {
	r := &pb.RegisterRequest{Id: m.ID(), Incarnation: m.incarnation, Address: m.member.Address, Group: m.member.Group,
		Labels: m.member.Labels, NotReady: !m.writer.ready || m.writer.draining, Streaming: true}
	if timeout := m.member.SessionTimeout; timeout != 0 {
		r.SessionTimeout = durationpb.New(timeout)
	}
	if interval := m.member.HeartbeatInterval; interval != 0 {
		r.HeartbeatInterval = durationpb.New(interval)
	}
	return r
}

// register begins an epoch, and beats in it. Only Join and then the writer call it.
func (m *Membership) register(ctx context.Context) error {
	var sent time.Time
	var answer pb.RegisterResponse
	for {
		err := m.client.finder.invoke(ctx, call{method: pb.Members_Register_FullMethodName, request: m.registration(), response: &answer, patient: true, sent: &sent})
		switch {
		case errors.Is(err, fault.IDInUse):
			err = m.outwait(ctx, fault.From(err))
		case errors.Is(err, fault.StaleEpoch) && sleep.For(ctx, m.client.retryBackoff):
			err = nil // The end of the last epoch is decided, but not yet committed.
		case err == nil:
			e := &epoch{number: answer.Epoch, timeout: answer.SessionTimeout.AsDuration()}
			e.ctx, e.end = context.WithCancelCause(m.ctx)
			m.writer.dormant = answer.ItemsDormant
			m.wrote(e.number)
			m.epoch.Store(e)
			m.renew(e, sent)
			m.client.session.add(m, answer.HeartbeatInterval.AsDuration())
			m.log(slog.LevelDebug, "the member is registered", "epoch", e.number)
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// outwait returns nil when the holder of the id is gone, and the refusal if it is still heard from
// after its last beat would have shown, or outlasts the lease of a crashed one twice over.
func (m *Membership) outwait(ctx context.Context, refusal *fault.Error) error {
	m.log(slog.LevelInfo, "waiting to see whether the holder of the id has crashed", "err", refusal)
	var earlier *pb.Member
	// Only time in which the cluster answers counts, since no lease runs out without a leader.
	for waited := time.Duration(0); waited < 2*refusal.RetryAfter+digestDelay; waited += holderPoll {
		holder := new(pb.Member)
		err := m.client.finder.invoke(ctx, call{method: pb.Cluster_GetMember_FullMethodName, request: &pb.GetMemberRequest{Id: m.ID()}, response: holder, patient: true})
		switch {
		case errors.Is(err, fault.NotFound) || err == nil && !membership.Live(holder):
			return nil
		case err != nil:
			return because(refusal, err)
		case earlier != nil && holder.State == pb.MemberState_MEMBER_STATE_ALIVE && !proto.Equal(holder.LastHeard, earlier.LastHeard):
			return refusal
		case waited > digestDelay+2*holder.HeartbeatInterval.AsDuration():
			earlier = holder
		}
		if !sleep.For(ctx, holderPoll) {
			return because(refusal, ctx.Err())
		}
	}
	return refusal
}

// wrote notes the revision of an acknowledged write.
func (m *Membership) wrote(revision uint64) {
	m.revision.Store(revision)
	for highest := &m.client.written; ; {
		if old := highest.Load(); old >= revision || highest.CompareAndSwap(old, revision) {
			return
		}
	}
}

// revive returns when the member has a running epoch that holds all that the last one did, but
// for items that a full cluster has no room for. It fails only when the membership is over.
func (w *writer) revive() error {
	m := w.member
	for restored := m.epoch.Load().ctx.Err() == nil; !restored; {
		var err error
		if m.epoch.Load().ctx.Err() != nil {
			err = m.register(m.ctx)
		}
		if err == nil {
			err = w.restore()
		}
		if errors.Is(err, fault.Evicted) {
			m.finish(err)
		}
		if m.Err() != nil {
			return m.Err()
		}
		if restored = err == nil; restored {
			m.log(slog.LevelInfo, "the member is registered anew", "epoch", m.Epoch())
		} else if m.roles.closing() && m.epoch.Load().ctx.Err() != nil {
			m.finish(ErrLeft) // Leave is waiting, and there is no epoch to end.
			return ErrLeft
		} else if !epochOver(err) {
			w.refusal.Store(fault.From(err))
			m.log(slog.LevelWarn, "the member cannot register anew, and keeps trying", "err", err)
			sleep.For(m.ctx, refusalPause)
		}
	}
	w.refusal.Store(nil)
	return nil
}

// restore brings a new epoch up to date. Each Lead call campaigns again by itself.
func (w *writer) restore() error {
	if err := w.restoreItems(w.send); errors.Is(err, fault.Full) {
		// Waiting here would hold up the very calls that make room.
		w.member.log(slog.LevelWarn, "the member cannot announce all its items anew, and keeps trying", "err", err)
	} else if err != nil {
		return err
	}
	if !w.draining {
		return nil
	}
	// It registered as not ready, so that it was not routable before it drained.
	if err := w.setDraining(true, w.send); err != nil {
		return err
	}
	return w.setReady(w.ready, w.send)
}

// retryItems offers the items again that the epoch still lacks. The next epoch gets them anyway.
func (w *writer) retryItems() {
	if m := w.member; m.epoch.Load().ctx.Err() != nil {
		w.retryAt = time.Now().Add(refusalPause)
	} else if w.restoreItems(w.send) == nil {
		m.log(slog.LevelInfo, "the member's items are all announced again")
	}
}

func (w *writer) setReady(ready bool, send sender) error {
	err := send(pb.Members_SetReady_FullMethodName, new(pb.SetReadyResponse), func(s stamp) proto.Message {
		return &pb.SetReadyRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Ready: &ready}
	})
	if err == nil {
		w.ready = ready
	}
	return err
}

func (w *writer) setDraining(draining bool, send sender) error {
	err := send(pb.Members_Drain_FullMethodName, new(pb.DrainResponse), func(s stamp) proto.Message {
		return &pb.DrainRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Undrain: !draining}
	})
	if err == nil {
		w.draining = draining
	}
	return err
}
