// Package requestmgr decides which Node may be sent a request, and which answers still count. It
// does no I/O and reads no clock.
//
// For each kind of request a Node is ready, awaiting an answer, or backing off. Nothing is kept
// for a ready Node. At most one fetch is in flight across all Nodes, because a bootstrap server
// and the leader can be one machine under two ids, and two fetches would deliver the same changes
// twice. An answer counts only while its correlation id is the one awaited and its time is not up.
//
// A Manager is not safe for concurrent use.
package requestmgr

import (
	"math/rand/v2"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
)

// A Kind is a kind of request. Each Node has a state of its own for each.
type Kind uint8

const (
	// Fetch asks for changes or for the whole state. One is in flight at most.
	Fetch Kind = iota
	// Query asks who leads. Several Nodes may be asked at once, and no fetch waits for it.
	Query
)

// Config holds a Manager's times. With only Timeout and Backoff set, the backoff is fixed and
// follows failures only.
type Config struct {
	// Timeout is how long a request may go without an answer.
	Timeout time.Duration
	// Backoff is how long a Node is left alone after a failure.
	Backoff time.Duration
	// MaxBackoff is how far the backoff grows while failures go on with no success between them.
	MaxBackoff time.Duration
	// Jitter is the share, from 0 to 1, by which a backoff may be shortened at random.
	Jitter float64
	// BackOffTimeouts makes a timeout count as a failure.
	BackOffTimeouts bool
}

// A Request names one request that was sent.
type Request struct {
	Node        int32
	Kind        Kind
	Correlation uint64
}

type slot struct {
	node int32
	kind Kind
}

type entry struct {
	// awaited is the correlation id in flight, or zero while backing off.
	awaited uint64
	until   time.Time
}

// A Manager holds the state of one caller's requests.
type Manager struct {
	config  Config
	entries map[slot]entry
	lastID  uint64
	// failures counts by kind since the last success. A ready Node keeps no count of its own.
	failures [Query + 1]int
}

// New returns a Manager to which every Node is ready.
func New(config Config) *Manager {
	return &Manager{config: config, entries: map[slot]entry{}}
}

// Send records a request, whatever state the Node was in.
func (m *Manager) Send(node int32, kind Kind, now time.Time) Request {
	m.lastID++
	m.entries[slot{node, kind}] = entry{m.lastID, now.Add(m.config.Timeout)}
	return Request{node, kind, m.lastID}
}

// Expects reports whether an answer to the request would still count.
func (m *Manager) Expects(r Request, now time.Time) bool {
	m.expire(now)
	return m.awaits(r)
}

func (m *Manager) awaits(r Request) bool {
	e, ok := m.entries[slot{r.Node, r.Kind}]
	return ok && e.awaited != 0 && e.awaited == r.Correlation
}

// Extend gives a request whose partial answer was expected a full timeout from now. The caller may
// have taken any time to handle that answer.
func (m *Manager) Extend(r Request, now time.Time) {
	if m.awaits(r) {
		m.entries[slot{r.Node, r.Kind}] = entry{r.Correlation, now.Add(m.config.Timeout)}
		m.failures[r.Kind] = 0
	}
}

// Succeed makes the Node ready. It reports false, and changes nothing, if the answer does not count.
func (m *Manager) Succeed(r Request, now time.Time) bool {
	if !m.Expects(r, now) {
		return false
	}
	delete(m.entries, slot{r.Node, r.Kind})
	m.failures[r.Kind] = 0
	return true
}

// Fail makes the Node back off. It reports false, and changes nothing, if the answer does not count.
func (m *Manager) Fail(r Request, now time.Time) bool {
	if !m.Expects(r, now) {
		return false
	}
	m.backOff(slot{r.Node, r.Kind}, now)
	return true
}

// Reset makes the Node ready, and drops the answers that it owes.
func (m *Manager) Reset(node int32) {
	delete(m.entries, slot{node, Fetch})
	delete(m.entries, slot{node, Query})
}

// ResetAll makes every Node ready.
func (m *Manager) ResetAll() { clear(m.entries) }

// Ready reports whether the Node is neither awaiting an answer of this kind nor backing off.
func (m *Manager) Ready(node int32, kind Kind, now time.Time) bool {
	m.expire(now)
	_, busy := m.entries[slot{node, kind}]
	return !busy
}

// Left returns the time left of the Node's request, and of its backoff. Each is zero outside its state.
func (m *Manager) Left(node int32, kind Kind, now time.Time) (request, backoff time.Duration) {
	if m.Ready(node, kind, now) {
		return 0, 0
	}
	e := m.entries[slot{node, kind}]
	if e.awaited != 0 {
		return e.until.Sub(now), 0
	}
	return 0, e.until.Sub(now)
}

// InFlight counts the requests of a kind that await an answer.
func (m *Manager) InFlight(kind Kind, now time.Time) (count int) {
	m.expire(now)
	for s, e := range m.entries {
		if s.kind == kind && e.awaited != 0 {
			count++
		}
	}
	return count
}

// Find returns a Node that may be sent a request of the kind: a ready one, from a random place on,
// in the first list that has any. It finds none for a fetch while any fetch is in flight.
func (m *Manager) Find(kind Kind, now time.Time, lists ...[]bootstrap.Node) (bootstrap.Node, bool) {
	if kind == Fetch && m.InFlight(Fetch, now) > 0 {
		return bootstrap.Node{}, false
	}
	for _, nodes := range lists {
		start := rand.IntN(max(1, len(nodes)))
		for i := range nodes {
			if node := nodes[(start+i)%len(nodes)]; m.Ready(node.ID, kind, now) {
				return node, true
			}
		}
	}
	return bootstrap.Node{}, false
}

// Wait returns how long Find will find nothing unless an answer comes, or zero if it finds a Node.
func (m *Manager) Wait(kind Kind, now time.Time, lists ...[]bootstrap.Node) time.Duration {
	if _, found := m.Find(kind, now, lists...); found {
		return 0
	}
	wait := max(m.config.Timeout, m.config.Backoff)
	for s, e := range m.entries {
		switch {
		case s.kind != kind:
		case kind == Fetch && e.awaited != 0:
			return e.until.Sub(now)
		default:
			wait = min(wait, e.until.Sub(now))
		}
	}
	return wait
}

// expire ends the requests and backoffs whose time is up.
func (m *Manager) expire(now time.Time) {
	for s, e := range m.entries {
		if e.awaited != 0 && m.config.BackOffTimeouts && !now.Before(e.until) {
			e = m.backOff(s, e.until)
		}
		if !now.Before(e.until) {
			delete(m.entries, s)
		}
	}
}

// failuresPerDoubling lets each Node of a usual list fail once before the backoff grows.
const failuresPerDoubling = 3

func (m *Manager) backOff(s slot, from time.Time) entry {
	pause := m.config.Backoff
	for i := m.failures[s.kind] / failuresPerDoubling; i > 0 && 0 < pause && pause < m.config.MaxBackoff; i-- {
		pause = min(2*pause, m.config.MaxBackoff)
	}
	m.failures[s.kind]++
	e := entry{until: from.Add(pause - time.Duration(float64(pause)*m.config.Jitter*rand.Float64()))}
	m.entries[s] = e
	return e
}
