package leader

import (
	"context"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxStreamRounds is how many rounds a stream waits for a silent member's "heard again" to commit.
// Longer would keep the other members' beats on that stream from being answered.
const maxStreamRounds = 4

func beatOf(r *pb.HeartbeatRequest, stream uint64) (membership.Beat, *fault.Error) {
	err := membership.CheckPositions(r.Positions)
	if err == nil {
		err = membership.CheckIncarnation(r.Incarnation)
	}
	return membership.Beat{ID: r.Id, Epoch: r.Epoch, Secret: membership.SecretOf(r.Incarnation), Positions: r.Positions, Stream: stream}, fault.From(err)
}

// Heartbeat notes a unary beat, and returns the interval in force once it may be acknowledged.
func (t *Term) Heartbeat(ctx context.Context, r *pb.HeartbeatRequest) (time.Duration, error) {
	beat, refusal := beatOf(r, 0)
	if refusal != nil {
		return 0, refusal
	}
	return t.renew(ctx, beat)
}

// Registered renews the lease of a member whose registration has just committed in this term. That
// commit was a round of the voters, begun after the request arrived.
func (t *Term) Registered(ctx context.Context, member *pb.Member, secret membership.Secret) (time.Duration, error) {
	return t.renew(ctx, membership.Beat{ID: member.Id, Epoch: member.Epoch, Secret: secret, Registration: true})
}

func (t *Term) renew(ctx context.Context, beat membership.Beat) (interval time.Duration, err error) {
	var refusal *fault.Error
	t.withDetector(func(d *membership.Detector) { interval, refusal = d.Beat(t.now(), beat) })
	// A refusal waits for the round too: a deposed leader may not know of the epoch.
	if !beat.Registration {
		if err := t.raft.Confirm(ctx); err != nil {
			return 0, Fault(err)
		}
	}
	for refusal == nil {
		var acknowledged bool
		if t.withDetector(func(d *membership.Detector) { acknowledged, refusal = d.Acknowledge(beat.ID, beat.Epoch) }); acknowledged {
			return interval, nil
		}
		if refusal == nil {
			if err := t.awaitRound(ctx, t.nextRound()); err != nil {
				return 0, err
			}
		}
	}
	return 0, refusal
}

// nextRound returns a channel that is closed when a majority of voters has confirmed the term in a
// round begun after the call.
func (t *Term) nextRound() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.round == nil {
		t.round = make(chan struct{})
	}
	if t.detector.Idle() {
		signal(t.watchWake)
	}
	return t.round
}

func (t *Term) awaitRound(ctx context.Context, round <-chan struct{}) error {
	select {
	case <-round:
		return nil
	case <-t.raft.Context().Done():
		return fault.NotLeader.Errorf("this node is no longer the leader")
	case <-ctx.Done():
		return fault.From(ctx.Err())
	}
}

// Interval returns the beat interval for a member that names none.
func (t *Term) Interval(sessionTimeout time.Duration, streaming bool) (interval time.Duration) {
	t.withDetector(func(d *membership.Detector) { interval = d.Interval(sessionTimeout, streaming) })
	return interval
}

// Positions returns the latest positions that a member has reported. They must not be modified.
func (t *Term) Positions(id string) (positions map[string]int64) {
	t.withDetector(func(d *membership.Detector) { positions = d.Positions(id) })
	return positions
}

// SetEvicted stops acknowledging an epoch's beats ahead of its eviction, or resumes if that failed.
func (t *Term) SetEvicted(id string, epoch uint64, evicted bool) {
	t.withDetector(func(d *membership.Detector) { d.SetEvicted(id, epoch, evicted) })
}

// A Stream is the leader's end of one Session. It is safe for concurrent use.
type Stream struct {
	term *Term
	id   uint64
	// told holds the members that beat here, and the interval that each was last told. The term's
	// mutex guards it.
	told    map[string]toldInterval
	pruneAt int
}

type toldInterval struct {
	epoch    uint64
	interval time.Duration
}

// NewStream begins a Session.
func (t *Term) NewStream() *Stream {
	return &Stream{term: t, id: t.streams.Add(1), told: map[string]toldInterval{}}
}

type notedBeat struct {
	membership.Beat
	interval     time.Duration
	refusal      *fault.Error
	acknowledged bool
}

// Noted is a request whose beats have been heard, and await their answer.
type Noted struct {
	sequence uint64
	beats    []notedBeat
	round    <-chan struct{}
}

// Note tells the detector of a request's beats. It does not wait, so requests that are noted close
// together share a round.
func (s *Stream) Note(r *pb.SessionRequest) *Noted {
	beats := make([]notedBeat, len(r.Beats))
	for i, request := range r.Beats {
		beats[i].Beat, beats[i].refusal = beatOf(request, s.id)
	}
	s.term.withDetector(func(d *membership.Detector) {
		now := s.term.now()
		for i := range beats {
			if b := &beats[i]; b.refusal == nil {
				b.interval, b.refusal = d.Beat(now, b.Beat)
				if _, known := s.told[b.ID]; !known && b.refusal == nil {
					s.told[b.ID] = toldInterval{}
				}
			}
		}
		if len(s.told) > s.pruneAt {
			maps.DeleteFunc(s.told, func(id string, _ toldInterval) bool { return d.Stream(id) != s.id })
			s.pruneAt = 2 * len(s.told)
		}
	})
	return &Noted{r.Sequence, beats, s.term.nextRound()}
}

// Answer blocks until the beats may be acknowledged.
func (s *Stream) Answer(ctx context.Context, noted *Noted) (response *pb.SessionResponse, err error) {
	for rounds, round := 1, noted.round; ; rounds, round = rounds+1, s.term.nextRound() {
		if err := s.term.awaitRound(ctx, round); err != nil {
			return nil, err
		}
		s.term.withDetector(func(d *membership.Detector) {
			waiting := false
			for i := range noted.beats {
				if b := &noted.beats[i]; b.refusal == nil {
					b.acknowledged, b.refusal = d.Acknowledge(b.ID, b.Epoch)
					waiting = waiting || !b.acknowledged && b.refusal == nil
				}
			}
			if !waiting || rounds == maxStreamRounds {
				response = &pb.SessionResponse{Sequence: noted.sequence, Results: s.results(noted.beats)}
			}
		})
		if response != nil {
			return response, nil
		}
	}
}

func (s *Stream) results(beats []notedBeat) (results []*pb.BeatResult) {
	for i, b := range beats {
		if !b.acknowledged && b.refusal == nil {
			b.refusal = membership.BeatAgain()
		}
		if told := (toldInterval{b.Epoch, b.interval}); b.refusal != nil {
			results = append(results, &pb.BeatResult{Index: uint32(i), Error: string(b.refusal.Reason), Message: b.refusal.Message})
		} else if s.told[b.ID] != told {
			s.told[b.ID] = told
			results = append(results, &pb.BeatResult{Index: uint32(i), HeartbeatInterval: durationpb.New(b.interval)})
		}
	}
	return results
}

// Break makes the stream's members suspect: their connection ended without a goodbye.
func (s *Stream) Break() {
	s.term.withDetector(func(d *membership.Detector) {
		for id := range s.told {
			d.Broken(s.term.now(), id, s.id)
		}
	})
}
