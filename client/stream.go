package client

import (
	"context"
	"sync"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// A request holds at most maxBeats beats, and takes no further one after maxBeatPositions positions.
	maxBeats         = rpc.MaxBeats
	maxBeatPositions = 4 * membership.MaxPositions
	// maxUnanswered bounds the requests that a stream holds. Beats that find it full are skipped.
	maxUnanswered = 4096
)

// A beat is one member's part of a request.
type beat struct {
	member   *Membership
	epoch    *epoch
	interval time.Duration
}

// A volley is one request that awaits its answer.
type volley struct {
	sequence uint64
	beats    []beat
	sent     time.Time
	// late is when the route is examined, and silent when the stream is given up.
	late, silent time.Time
}

// A stream is one Session call. Nothing that the session does with it blocks.
type stream struct {
	session *session
	route   *route
	cancel  context.CancelFunc
	wake    chan struct{}
	// failure is set before ended is closed.
	ended   chan struct{}
	failure *Error

	mu         sync.Mutex
	sequence   uint64
	unsent     []*pb.SessionRequest
	unanswered []volley
	// awaited is set while the route counts this stream as waiting for an answer.
	awaited, leaving bool
}

func (s *session) openStream(r *route) *stream {
	ctx, cancel := context.WithCancel(s.tasks.ctx)
	st := &stream{session: s, route: r, cancel: cancel, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	link := r.link.hold()
	s.tasks.start(func() {
		defer link.release()
		defer cancel()
		call, err := pb.NewMembersClient(link.conn).Session(ctx)
		if err == nil {
			s.tasks.start(func() { st.write(ctx, call) })
			err = st.read(call)
		}
		st.failure = fault.From(err)
		close(st.ended)
	})
	return st
}

// leave says goodbye, so that the leader does not take the end of the stream for a crash. The
// connection stays open a while, for the goodbye to arrive and for late answers, which still count.
func (st *stream) leave() {
	st.await(false)
	st.mu.Lock()
	st.leaving, st.unsent = true, nil
	st.mu.Unlock()
	signal(st.wake)
	st.session.tasks.start(func() {
		select {
		case <-st.ended:
		case <-time.After(st.session.requestTimeout):
			st.cancel()
		}
	})
}

func (st *stream) send(beats []beat, now time.Time) {
	for len(beats) > 0 {
		request := &pb.SessionRequest{}
		slab := make([]pb.HeartbeatRequest, min(len(beats), maxBeats))
		v, late, silent := volley{sent: now}, time.Hour, time.Hour
		for positions := 0; len(beats) > 0 && len(v.beats) < maxBeats && positions < maxBeatPositions; beats = beats[1:] {
			b, wire := beats[0], &slab[len(v.beats)]
			if b.epoch = b.member.epoch.Load(); b.epoch.ctx.Err() != nil {
				continue
			}
			wire.Id, wire.Epoch, wire.Incarnation, wire.Positions = b.member.ID(), b.epoch.number, b.member.incarnation, b.member.latestPositions()
			v.beats, request.Beats, positions = append(v.beats, b), append(request.Beats, wire), positions+len(wire.Positions)
			late, silent = min(late, b.interval*3/4), min(silent, max(2*b.interval, minSilence), b.epoch.timeout/3)
		}
		v.late, v.silent = now.Add(late), now.Add(silent)
		st.mu.Lock()
		if len(v.beats) > 0 && len(st.unanswered) < maxUnanswered {
			st.sequence++
			v.sequence, request.Sequence = st.sequence, st.sequence
			st.unsent, st.unanswered = append(st.unsent, request), append(st.unanswered, v)
		}
		st.mu.Unlock()
		signal(st.wake)
	}
}

// overdue judges the oldest unanswered request.
func (st *stream) overdue(now time.Time) (late, silent bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.unanswered) == 0 {
		return false, false
	}
	// A stream is late before it is silent, so that a pause of this process does not end it.
	return !now.Before(st.unanswered[0].late), st.awaited && !now.Before(st.unanswered[0].silent)
}

// await tells the route whether an answer is overdue. Beats that are on time cost it nothing.
func (st *stream) await(late bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if late && !st.awaited {
		st.route.begin()
	} else if st.awaited && !late {
		st.route.end(false)
	}
	st.awaited = late
}

func (st *stream) write(ctx context.Context, call pb.Members_SessionClient) {
	for {
		select {
		case <-st.wake:
		case <-ctx.Done():
			return
		}
		st.mu.Lock()
		requests, leaving := st.unsent, st.leaving
		st.unsent = nil
		st.mu.Unlock()
		if leaving {
			// A Client that is closed says no goodbye. Its context has ended, though this stream's may not have yet.
			if st.session.tasks.ctx.Err() == nil {
				_ = call.CloseSend() // Recv reports any failure, here and below.
			}
			return
		}
		for _, request := range requests {
			if call.Send(request) != nil {
				return
			}
		}
	}
}

func (st *stream) read(call pb.Members_SessionClient) error {
	for {
		answer, err := call.Recv()
		if err != nil {
			return err
		}
		st.mu.Lock()
		if len(st.unanswered) == 0 || st.unanswered[0].sequence != answer.Sequence {
			st.mu.Unlock()
			return fault.Internal.Errorf("the node answered request %d of the session out of turn", answer.Sequence)
		}
		v := st.unanswered[0]
		st.unanswered[0], st.unanswered = volley{}, st.unanswered[1:]
		st.mu.Unlock()
		st.route.answers.Add(1)
		if st.await(false); answer.Leader != nil {
			st.route.relayed(answer.Leader)
		}
		st.settle(v, answer.Results)
	}
}

// settle renews the lease of each beat that was not refused.
func (st *stream) settle(v volley, results []*pb.BeatResult) {
	for _, result := range results {
		if int(result.Index) >= len(v.beats) || v.beats[result.Index].member == nil {
			continue
		}
		if b := &v.beats[result.Index]; result.Error != "" {
			b.member.refused(b.epoch, fault.Reason(result.Error).Errorf("%s", result.Message))
			b.member = nil
		} else if result.HeartbeatInterval != nil && result.HeartbeatInterval.AsDuration() != b.interval {
			st.session.pace(b.member, result.HeartbeatInterval.AsDuration())
		}
	}
	for _, b := range v.beats {
		if b.member != nil {
			b.member.renew(b.epoch, v.sent)
		}
	}
}
