package membership

import (
	"container/heap"
	"maps"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// ReconnectGrace is how long members get to find a new leader, or one that was stalled, before
	// any verdict. It is under a second so that leaders that last a second still make progress.
	ReconnectGrace = 700 * time.Millisecond
	// MaxTickGap is the most that the time between two calls of Tick counts against a member.
	MaxTickGap = 100 * time.Millisecond
	// stallGap is a gap so long that members may have given up their streams meanwhile.
	stallGap = 400 * time.Millisecond
	// maxLeeway is the most that a verdict waits for a node that is behind with new connections.
	// Anyone can put one behind, and that must not keep the dead alive for good.
	maxLeeway = time.Minute
)

// DetectorConfig holds the leader's settings.
type DetectorConfig struct {
	// Interval is for members on a stream that name none, while MaxRate beats a second allow it.
	Interval time.Duration
	MaxRate  int
	// Missed beats make a member suspect, and Received beats in a row alive again.
	Missed, Received int
	Retention        time.Duration
	// Capacity goes with each digest, so that positions do not grow a full state.
	Capacity *storepb.Capacity
}

// A Detector is one leader's failure detector: beats and time go in, and verdicts come out. The
// times given to it are readings of one monotonic clock.
//
// It keeps its own clock, which stands still while the leader is not calling Tick, and so never
// runs faster than time does. A member is dead when its session timeout has passed on that clock
// since the last beat that could have been acknowledged.
type Detector struct {
	config DetectorConfig
	// clock is the detector's own time at the last Tick, which was at ticked.
	clock, ticked time.Duration
	// stalledUntil is the end of the grace after a stall, before which nobody is judged.
	stalledUntil time.Duration
	// behindUntil is the end of the grace after a node kept new connections waiting.
	behindUntil time.Duration

	sessions  map[string]*session
	deadlines deadlines
	verdicts  []*storepb.Verdict
	// moved lists, once each, the sessions whose positions no digest has carried yet.
	moved []*session
	// paced counts the sessions whose interval follows the load; stretch is the factor in force.
	paced, stretch int
	repacedUntil   time.Duration
}

type session struct {
	member *pb.Member
	secret Secret
	named  bool

	// heard is on the detector's clock, and heardAt on the caller's. Before the first beat of this
	// term (unheard), heard is when the timeout began.
	heard, heardAt time.Duration
	unheard        bool
	// interval is in force, and expected is the one that the member was last told.
	interval, expected time.Duration
	stream             uint64
	paced              bool
	positions          map[string]int64
	moved              bool
	// digested is the heardAt that the record shows.
	digested time.Duration

	// What has been decided, which the record shows once it has committed.
	suspect, silent, evicted, over bool
	// unsettled counts the verdicts "heard again" that have not committed.
	unsettled int
	inRow     int
	counted   time.Duration
	flaps     uint32
	recovered time.Duration

	// forgetAt is set once the record shows the epoch as over.
	forgetAt time.Duration
	due      time.Duration
	slot     int
}

// NewDetector returns the detector of a leader whose term begins now. Observe every member next.
func NewDetector(config DetectorConfig, now time.Duration) *Detector {
	return &Detector{config: config, ticked: now, sessions: map[string]*session{}, stretch: 1}
}

func (d *Detector) at(now time.Duration) time.Duration {
	return d.clock + min(max(now-d.ticked, 0), MaxTickGap)
}

// Tick moves the detector's clock on. The leader calls it every few milliseconds, as long as it is
// keeping up with the beats.
func (d *Detector) Tick(now time.Duration) {
	d.clock = d.at(now)
	if now-d.ticked > stallGap {
		d.stalledUntil = d.clock + ReconnectGrace
	}
	d.ticked = max(d.ticked, now)
}

// Behind tells the detector that a node keeps new connections waiting. Any member that it has
// not heard from may be among them, so verdicts wait until a moment after that.
func (d *Detector) Behind() { d.behindUntil = d.clock + ReconnectGrace }

// Idle reports whether there is no member, so that time need not be kept.
func (d *Detector) Idle() bool { return len(d.sessions) == 0 }

// Inherit takes on a member that the record held when the term began.
func (d *Detector) Inherit(standing Standing) {
	s := d.add(standing)
	s.unheard, s.silent = true, standing.Silent
	s.suspect = standing.Member.State == pb.MemberState_MEMBER_STATE_SUSPECT
	switch {
	case !Live(s.member):
		d.retain(s, standing.For)
	case s.silent:
		// No beat has been acknowledged since before this node applied the mark.
		s.heard -= standing.For
	}
	d.schedule(s)
}

// Observe tells the detector of a member's record that was applied in this term.
func (d *Detector) Observe(now time.Duration, standing Standing) {
	member := standing.Member
	s := d.sessions[member.Id]
	if s == nil || s.member.Epoch != member.Epoch {
		if d.Idle() {
			d.clock, d.ticked, d.stalledUntil, d.behindUntil = d.at(now), now, 0, 0
		}
		d.Forget(member.Id)
		s = d.add(standing)
		s.heard, s.heardAt, s.digested = d.at(now), now, now
	}
	s.member, s.evicted = member, s.evicted || member.Evicted
	if !Live(member) && s.forgetAt == 0 {
		d.retain(s, 0)
	}
	d.schedule(s)
}

func (d *Detector) add(standing Standing) *session {
	member := standing.Member
	interval := member.HeartbeatInterval.AsDuration()
	s := &session{member: member, secret: standing.Secret, named: standing.IntervalNamed, heard: d.clock, recovered: never,
		interval: interval, expected: interval, positions: member.Positions, evicted: member.Evicted, flaps: member.Flaps, slot: -1}
	d.sessions[member.Id] = s
	d.setPaced(s, !s.named) // Until a beat shows otherwise.
	return s
}

func (d *Detector) retain(s *session, already time.Duration) {
	d.setPaced(s, false)
	s.over, s.forgetAt = true, d.clock+max(d.config.Retention-already, 1)
}

// Forget drops a member that the record no longer has.
func (d *Detector) Forget(id string) {
	if s := d.sessions[id]; s != nil {
		d.setPaced(s, false)
		s.over = true
		delete(d.sessions, id)
		if s.slot >= 0 {
			heap.Remove(&d.deadlines, s.slot)
		}
	}
}

// A Beat is one heartbeat of one member.
type Beat struct {
	ID     string
	Epoch  uint64
	Secret Secret
	// Positions replaces the member's positions unless it is empty. The detector keeps the map.
	Positions map[string]int64
	// Stream identifies the stream that the beat came on, and is zero for a unary call.
	Stream uint64
	// Registration marks the beat that a registration counts as, which says nothing of how the
	// member will beat.
	Registration bool
}

// Beat notes a beat's arrival and returns the interval in force. The beat may be acknowledged
// when Acknowledge says so after a round that began later.
func (d *Detector) Beat(now time.Duration, b Beat) (time.Duration, *fault.Error) {
	s, err := d.running(b.ID, b.Epoch)
	if s != nil && s.secret != b.Secret {
		return 0, wrongIncarnation(b.ID)
	}
	if err != nil {
		return 0, err
	}
	at := d.at(now)
	inRow := !s.unheard && at-s.heard <= d.patience(s)
	s.heard, s.heardAt, s.unheard = max(at, s.heard), now, false
	if len(b.Positions) > 0 && !maps.Equal(b.Positions, s.positions) {
		if s.positions = b.Positions; !s.moved {
			s.moved, d.moved = true, append(d.moved, s)
		}
	}
	if s.silent {
		s.silent = false
		s.unsettled++
		d.decide(s, storepb.VerdictKind_VERDICT_KIND_HEARD)
	}
	if s.suspect {
		d.recover(s, inRow, b.Stream != 0)
	}
	if !b.Registration {
		s.stream = b.Stream
		d.pace(s)
	}
	s.expected = s.interval
	if s.slot < 0 || d.deadline(s) < s.due { // A later deadline is found when the earlier one comes up.
		d.schedule(s)
	}
	return s.interval, nil
}

// running returns the session of the epoch, if there is one, and why it may not be renewed.
func (d *Detector) running(id string, epoch uint64) (*session, *fault.Error) {
	s := d.sessions[id]
	switch {
	case s == nil:
		return nil, staleEpoch(id, epoch, nil)
	case s.member.Epoch != epoch:
		return nil, staleEpoch(id, epoch, s.member)
	case s.evicted:
		return s, evicted(id)
	case s.over:
		return s, staleEpoch(id, epoch, s.member)
	}
	return s, nil
}

// Acknowledge reports whether a beat that was noted may be acknowledged now. If it may not and
// there is no error, the member is marked silent, and it may once "heard again" has committed.
func (d *Detector) Acknowledge(id string, epoch uint64) (bool, *fault.Error) {
	s, err := d.running(id, epoch)
	if err == nil && s.silent {
		err = BeatAgain()
	}
	return err == nil && s.unsettled == 0, err
}

// BeatAgain is the error for a beat that counts as heard but cannot renew the lease.
func BeatAgain() *fault.Error {
	return fault.Busy.Errorf("the leader heard the beat but could not acknowledge it in time; beat again")
}

// SetEvicted stops renewing an epoch's lease before its eviction is proposed, or resumes if the
// proposal surely failed.
func (d *Detector) SetEvicted(id string, epoch uint64, evicted bool) {
	if s := d.sessions[id]; s != nil && s.member.Epoch == epoch {
		s.evicted = evicted || s.member.Evicted
	}
}

// Positions returns the latest positions that a member has reported.
func (d *Detector) Positions(id string) map[string]int64 {
	if s := d.sessions[id]; s != nil {
		return s.positions
	}
	return nil
}

// Stream returns the stream that a live member last beat on, or zero.
func (d *Detector) Stream(id string) uint64 {
	if s := d.sessions[id]; s != nil && !s.over {
		return s.stream
	}
	return 0
}
