package membership

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

var schedules = flag.Uint64("schedules", 500, "how many seeded schedules the simulation runs")

// A simulation runs members with drifting clocks against leaders that stall, commit late and are
// deposed with verdicts in flight, over a network that delays beats and loses them.
type simulation struct {
	*world
	random  *rand.Rand
	members []*simMember
	// inFlight holds verdicts that were proposed, until they commit at commitAt.
	inFlight     []*storepb.Verdict
	commitAt     time.Duration
	stalledUntil time.Duration
	// calmSince is when the leader last began, or ended a stall.
	calmSince time.Duration
	deaths    int
}

type simMember struct {
	id      string
	epoch   uint64
	timeout time.Duration
	// rate is its clock's against the leaders'. Its lease ends at leaseEnd by the leaders' time.
	rate                          float64
	leaseEnd, nextBeat, muteUntil time.Duration
	lastArrival                   time.Duration
	travelling                    []simBeat
	// noted holds when the beats that wait for an acknowledgement were sent.
	noted []time.Duration
}

type simBeat struct {
	epoch         uint64
	sent, arrives time.Duration
}

func (s *simulation) chance(perTick float64) bool { return s.random.Float64() < perTick }

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d)))
}

// renew gives a lease as the member counts it: from sending, less 2% for the clocks.
func (m *simMember) renew(sent time.Duration) {
	m.leaseEnd = max(m.leaseEnd, sent+time.Duration(0.98*float64(m.timeout)/m.rate))
}

func (s *simulation) tick() {
	s.now += 10 * ms
	switch {
	case s.chance(0.002):
		if s.chance(0.5) {
			s.finishCommit() // Its entry had reached the successor.
		}
		s.inFlight, s.commitAt, s.calmSince, s.stalledUntil = nil, 0, s.now, 0
		for _, m := range s.members {
			m.noted = nil
		}
		s.elect()
	case s.chance(0.002):
		s.stalledUntil = s.now + s.upTo(2*time.Second)
		s.calmSince = max(s.calmSince, s.stalledUntil)
	}
	for _, m := range s.members {
		s.send(m)
	}
	if s.now < s.stalledUntil {
		return
	}
	s.detector.Tick(s.now)
	for _, m := range s.members {
		s.serve(m)
	}
	s.detector.Judge()
	if s.now >= s.commitAt {
		s.finishCommit()
		if s.inFlight, s.commitAt = s.detector.Take(s.now, s.wall()), s.now+s.upTo(30*ms); s.chance(0.01) {
			s.commitAt += s.upTo(time.Second) // A slow disk.
			s.calmSince = s.commitAt
		}
	}
}

func (s *simulation) send(m *simMember) {
	if s.chance(0.003) {
		m.muteUntil = s.now + s.upTo(2*m.timeout)
	}
	if s.now >= m.nextBeat && s.now >= m.muteUntil {
		m.nextBeat = s.now + min(200*ms, m.timeout/4)
		m.travelling = append(m.travelling, simBeat{m.epoch, s.now, s.now + s.upTo(60*ms)})
	}
}

func (s *simulation) serve(m *simMember) {
	if s.chance(0.001) {
		s.detector.Broken(s.now, m.id, 1)
	}
	if !Live(s.member(m.id)) && s.now >= m.muteUntil {
		m.epoch, m.noted, m.lastArrival = s.ok(s.apply(registration(m.id, "g", m.id, m.timeout))).Member.Epoch, nil, s.now
		m.renew(s.now)
		s.ok(s.campaign(m.id, &pb.CampaignRequest{Role: "r"}))
	}
	if ok, err := s.detector.Acknowledge(m.id, m.epoch); ok || err != nil {
		if ok && len(m.noted) > 0 {
			m.renew(slices.Max(m.noted))
		}
		m.noted = nil
	}
	m.travelling = slices.DeleteFunc(m.travelling, func(b simBeat) bool {
		if b.arrives > s.now {
			return false
		}
		if _, err := s.detector.Beat(s.now, Beat{ID: m.id, Epoch: b.epoch, Secret: SecretOf(m.id), Stream: 1}); err == nil {
			m.noted, m.lastArrival = append(m.noted, b.sent), s.now
		}
		return true
	})
	if Live(s.member(m.id)) && s.now > max(m.lastArrival+m.timeout, s.calmSince+max(m.timeout, ReconnectGrace))+100*ms {
		s.t.Fatalf("%s is alive at %v, though last heard at %v under a leader that has worked since %v", m.id, s.now, m.lastArrival, s.calmSince)
	}
}

func (s *simulation) finishCommit() {
	if len(s.inFlight) == 0 {
		return
	}
	s.changes = nil
	holder := s.role("r").GetPrimary()
	s.apply(&storepb.Command{Op: &storepb.Command_Verdicts{Verdicts: &storepb.Verdicts{Term: s.term, Verdicts: s.inFlight}}})
	s.detector.Committed(s.inFlight)
	s.inFlight = nil
	for _, m := range s.members {
		ended := !Live(s.member(m.id)) || m.id == holder && s.role("r").GetPrimary() != holder
		if ended && m.leaseEnd > s.now {
			s.t.Fatalf("%s lost its id or role at %v, with a lease until %v", m.id, s.now, m.leaseEnd)
		}
	}
	for _, c := range s.changes {
		if len(c.Members) > 0 && c.Members[0].State == dead {
			s.deaths++
		}
	}
}

type seeded struct {
	*testing.T
	seed uint64
}

func (s seeded) Fatalf(format string, args ...any) {
	s.T.Fatalf("seed %d: %s", s.seed, fmt.Sprintf(format, args...))
}

func TestSimulatedLeasesEndBeforeDeathAndDeathIsNeverLate(t *testing.T) {
	deaths := 0
	for seed := range *schedules {
		s := &simulation{world: newWorld(seeded{t, seed}), random: rand.New(rand.NewPCG(seed, 0))}
		for i, timeout := range []time.Duration{100 * ms, 800 * ms, 2 * time.Second, 5 * time.Second} {
			s.members = append(s.members, &simMember{id: fmt.Sprint("m", i), timeout: timeout, rate: 0.98 + 0.04*s.random.Float64()})
		}
		for s.now < 30*time.Second {
			s.tick()
		}
		deaths += s.deaths
	}
	if deaths < 5*int(*schedules) {
		t.Errorf("only %d deaths in %d schedules: the simulation proves little", deaths, *schedules)
	}
}
