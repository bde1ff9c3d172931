package client

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	// slot is the grid, on the wall clock, that beats keep to. A leader that gets the beats of many
	// clients at once needs one round of the voters for them all.
	slot = 50 * time.Millisecond
	// freshPause is the least time between two requests that only new members are in. The leader
	// answers no more often than that.
	freshPause = 10 * time.Millisecond
	// minSilence is how long a stream may leave a beat unanswered, unless leases are too short for that.
	minSilence = 300 * time.Millisecond
)

// A pulse is a member's place in the session, whose mutex guards it.
type pulse struct {
	interval time.Duration
	due      time.Time
}

// A session beats for all of a Client's members, with one goroutine and on one stream. It runs
// while there are members.
type session struct {
	*finder
	wake chan struct{}
	// origin is a multiple of every interval.
	origin time.Time

	mu      sync.Mutex
	members map[*Membership]struct{}
	// fresh members beat at once, or at freshAt, so that the leader knows their stream. No other is
	// due before next.
	fresh         []*Membership
	freshAt, next time.Time
	// stop ends the goroutine, and is nil while there is none.
	stop context.CancelFunc
}

func newSession(f *finder) *session {
	now := time.Now()
	origin := now.Add(-time.Duration(now.UnixNano()%int64(slot)) - slot*rand.N[time.Duration](1200))
	return &session{finder: f, origin: origin, members: map[*Membership]struct{}{}}
}

// add begins or resumes a member's beats.
func (s *session) add(m *Membership, interval time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	if s.stop == nil {
		ctx, stop := context.WithCancel(s.tasks.ctx)
		wake := make(chan struct{}, 1)
		s.stop, s.wake = stop, wake
		s.tasks.start(func() { s.run(ctx, wake) })
	}
	s.members[m], s.fresh = struct{}{}, append(s.fresh, m)
	next := s.next
	if s.schedule(m, interval, time.Now()); s.next != next || len(s.fresh) == 1 {
		signal(s.wake)
	}
}

func (s *session) remove(m *Membership) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.members, m); len(s.members) == 0 && s.stop != nil {
		s.stop()
		s.stop, s.fresh, s.next = nil, nil, time.Time{}
	}
}

// pace takes the interval that the leader has named.
func (s *session) pace(m *Membership, interval time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.next
	if s.schedule(m, interval, time.Now()); s.next != next {
		signal(s.wake)
	}
}

// schedule makes the member due at the next multiple of its interval, so that members with one
// interval beat together. It needs the mutex.
func (s *session) schedule(m *Membership, interval time.Duration, now time.Time) {
	if interval >= 4*slot {
		interval = interval.Truncate(slot)
	}
	interval = max(interval, time.Millisecond)
	m.pulse = pulse{interval, now.Add(interval - now.Sub(s.origin)%interval)}
	if s.next.IsZero() || m.pulse.due.Before(s.next) {
		s.next = m.pulse.due
	}
}

// due returns the members that must beat now, or all of them, and when the next one must.
func (s *session) due(ctx context.Context, now time.Time, all bool) (beats []beat, next time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return nil, now // The members, if any, are a later goroutine's.
	}
	if !all && len(s.fresh) > 0 {
		if now.Before(s.freshAt) && s.freshAt.Before(s.next) {
			return nil, s.freshAt
		}
		s.freshAt = now.Add(freshPause)
		for _, m := range s.fresh {
			if m.pulse.due.After(now) {
				beats = append(beats, beat{member: m, interval: m.pulse.interval})
			}
		}
	}
	if s.fresh = nil; !all && now.Before(s.next) {
		return beats, s.next
	}
	s.next = time.Time{}
	for m := range s.members {
		if all || !m.pulse.due.After(now) {
			beats = append(beats, beat{member: m, interval: m.pulse.interval})
		}
		s.schedule(m, m.pulse.interval, now)
	}
	return beats, s.next
}

// run keeps a stream open on the present route. It pauses no longer after many failures than after one.
func (s *session) run(ctx context.Context, wake <-chan struct{}) {
	for ctx.Err() == nil {
		r, err := s.await(ctx)
		if err != nil {
			sleep.For(ctx, maxBackoff)
			continue
		}
		if failure := s.beatOn(ctx, r, wake); failure != nil {
			s.logger.Debug("a stream of beats ended", "via", r.link.address, "err", failure)
			r.failed(failure)
			pause, cancel := endingWith(ctx, r.serving)
			sleep.For(pause, min(s.retryBackoff, maxBackoff))
			cancel()
		}
		if r.serving.Err() != nil {
			s.withdraw(r)
		}
	}
}

// beatOn beats on one stream until it fails, falls silent, or is no longer wanted.
func (s *session) beatOn(ctx context.Context, r *route, wake <-chan struct{}) *Error {
	stream := s.openStream(r)
	defer stream.leave()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for all := true; ; all = false {
		now := time.Now()
		late, silent := stream.overdue(now)
		if silent {
			if r.silent() {
				r.abandon()
			}
			return nil
		}
		beats, next := s.due(ctx, now, all)
		stream.send(beats, now)
		if stream.await(late); late {
			next = now.Add(min(next.Sub(now), slot))
		}
		timer.Reset(next.Sub(now))
		select {
		case <-timer.C:
		case <-wake:
		case <-stream.ended:
			return stream.failure
		case <-r.serving.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *session) intervalOf(m *Membership) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return m.pulse.interval
}
