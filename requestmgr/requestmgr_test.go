package requestmgr

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/bootstrap"
)

const (
	ms        = time.Millisecond
	leader    = int32(1)
	elsewhere = int32(7)
)

var servers = []bootstrap.Node{{ID: -2, Address: "a:7400"}, {ID: -3, Address: "b:7400"}}

func at(millis int) time.Time { return time.Unix(1_000, 0).Add(time.Duration(millis) * ms) }

// fixed has the times of Kafka's RequestManager tests, whose cases follow.
func fixed() *Manager { return New(Config{Timeout: 30_000 * ms, Backoff: 100 * ms}) }

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

// finds checks Find and Wait together, and returns the Node found.
func finds(t *testing.T, m *Manager, now int, wait time.Duration) int32 {
	t.Helper()
	node, found := m.Find(Fetch, at(now), servers)
	is(t, "found", found, wait == 0)
	is(t, "wait", m.Wait(Fetch, at(now), servers), wait)
	return node.ID
}

func TestResetMakesNodesReady(t *testing.T) {
	m := fixed()
	first := m.Send(1, Fetch, at(0))
	m.Fail(m.Send(2, Fetch, at(0)), at(0))
	m.Send(3, Query, at(0))
	is(t, "1 or 2 ready", m.Ready(1, Fetch, at(0)) || m.Ready(2, Fetch, at(0)), false)
	m.Reset(3)
	is(t, "3 ready", m.Ready(3, Query, at(0)), true)
	is(t, "1 ready", m.Ready(1, Fetch, at(0)), false)
	m.ResetAll()
	is(t, "1 and 2 ready", m.Ready(1, Fetch, at(0)) && m.Ready(2, Fetch, at(0)), true)
	is(t, "the old answer counts", m.Succeed(first, at(0)), false)
}

func TestBackoffEndsOnItsBoundary(t *testing.T) {
	m := fixed()
	is(t, "ready at first", m.Ready(1, Fetch, at(0)), true)
	r := m.Send(1, Fetch, at(0))
	is(t, "ready once sent", m.Ready(1, Fetch, at(0)), false)
	m.Fail(r, at(0))
	is(t, "ready at 99", m.Ready(1, Fetch, at(99)), false)
	is(t, "ready at 100", m.Ready(1, Fetch, at(100)), true)
}

func TestOnlyTheAwaitedCorrelationIDCounts(t *testing.T) {
	m := fixed()
	r := m.Send(1, Fetch, at(0))
	other := Request{1, Fetch, r.Correlation + 1}
	is(t, "another id succeeds or fails", m.Succeed(other, at(0)) || m.Fail(other, at(0)), false)
	is(t, "ready", m.Ready(1, Fetch, at(0)), false)
	is(t, "its own id succeeds", m.Succeed(r, at(0)), true)
	is(t, "ready", m.Ready(1, Fetch, at(0)), true)
}

func TestSendingAwaitsFromAnyState(t *testing.T) {
	m := fixed()
	first := m.Send(1, Fetch, at(0))
	second := m.Send(1, Fetch, at(0))
	is(t, "the first is expected", m.Expects(first, at(0)), false)
	m.Fail(second, at(0))
	is(t, "one sent while backing off is expected", m.Expects(m.Send(1, Fetch, at(1)), at(1)), true)
}

func TestTimeoutEndsOnItsBoundary(t *testing.T) {
	m := fixed()
	m.Send(1, Fetch, at(0))
	is(t, "ready at 29999", m.Ready(1, Fetch, at(29_999)), false)
	is(t, "ready at 30000", m.Ready(1, Fetch, at(30_000)), true)
}

func TestTimeLeftIsZeroOutsideItsState(t *testing.T) {
	m := fixed()
	left := func(now int) [2]time.Duration {
		request, backoff := m.Left(1, Fetch, at(now))
		return [2]time.Duration{request, backoff}
	}
	is(t, "ready", left(0), [2]time.Duration{})
	r := m.Send(1, Fetch, at(0))
	is(t, "awaiting", left(10), [2]time.Duration{29_990 * ms, 0})
	m.Fail(r, at(10))
	is(t, "backing off", left(50), [2]time.Duration{0, 60 * ms})
}

func TestTwoBootstrapServersTakeTurns(t *testing.T) {
	m := fixed()
	a := finds(t, m, 0, 0)
	toA := m.Send(a, Fetch, at(0))
	finds(t, m, 0, 30_000*ms)
	m.Fail(toA, at(100))
	b := finds(t, m, 100, 0)
	is(t, "the same server again", a == b, false)
	toB := m.Send(b, Fetch, at(100))
	finds(t, m, 100, 30_000*ms)
	m.Fail(toB, at(199))
	finds(t, m, 199, ms)
	is(t, "the server at 200", finds(t, m, 200, 0), a)
}

func TestFindStartsAnywhereInTheFirstListThatHasAReadyNode(t *testing.T) {
	m, seen := fixed(), map[int32]bool{}
	for range 200 {
		node, _ := m.Find(Fetch, at(0), nil, servers, []bootstrap.Node{{ID: leader}})
		seen[node.ID] = true
	}
	is(t, "both servers, and nothing else", len(seen) == 2 && seen[-2] && seen[-3], true)
}

func TestAFetchToAnUnlistedNodeBlocksAllOthers(t *testing.T) {
	m := fixed()
	r := m.Send(elsewhere, Fetch, at(0))
	finds(t, m, 0, 30_000*ms)
	m.Succeed(r, at(0))
	finds(t, m, 0, 0)
}

func TestAnExpiredFetchBlocksNothingAndIsNotExpected(t *testing.T) {
	m := fixed()
	r := m.Send(elsewhere, Fetch, at(0))
	is(t, "expected", m.Expects(r, at(0)), true)
	finds(t, m, 29_999, ms)
	finds(t, m, 30_000, 0)
	is(t, "expected", m.Expects(r, at(30_000)), false)
}

func TestALateAnswerIsDroppedEvenIfNothingWasAskedMeanwhile(t *testing.T) {
	m := fixed()
	is(t, "counts", m.Succeed(m.Send(1, Fetch, at(0)), at(30_000)), false)
}

func TestInFlight(t *testing.T) {
	m := fixed()
	is(t, "at first", m.InFlight(Fetch, at(0)), 0)
	m.Send(1, Fetch, at(0))
	is(t, "sent", m.InFlight(Fetch, at(0)), 1)
	is(t, "timed out", m.InFlight(Fetch, at(30_000)), 0)
	m.Fail(m.Send(1, Fetch, at(30_000)), at(30_000))
	is(t, "failed", m.InFlight(Fetch, at(30_000)), 0)
	m.Succeed(m.Send(1, Fetch, at(30_000)), at(30_000))
	is(t, "succeeded", m.InFlight(Fetch, at(30_000)), 0)
}

func TestAResultFreesOnlyItsOwnKind(t *testing.T) {
	m := fixed()
	fetch, query := m.Send(1, Fetch, at(0)), m.Send(1, Query, at(0))
	is(t, "the fetch's id as a query", m.Succeed(Request{1, Query, fetch.Correlation}, at(0)), false)
	m.Succeed(fetch, at(0))
	is(t, "ready to fetch", m.Ready(1, Fetch, at(0)), true)
	is(t, "ready for a query", m.Ready(1, Query, at(0)), false)
	m.Fail(m.Send(1, Fetch, at(0)), at(0))
	is(t, "fetches in flight", m.InFlight(Fetch, at(0)), 0)
	is(t, "queries in flight", m.InFlight(Query, at(0)), 1)
	m.Succeed(query, at(0))
	is(t, "ready for a query", m.Ready(1, Query, at(0)), true)
}

func TestAQueryNeverBlocksAFetch(t *testing.T) {
	m := fixed()
	fetch := m.Send(elsewhere, Fetch, at(0))
	m.Send(-2, Query, at(0))
	m.Send(-3, Query, at(0))
	finds(t, m, 0, 30_000*ms)
	m.Succeed(fetch, at(0))
	finds(t, m, 0, 0)
}

// The leader and a bootstrap server are one machine, and both answer with the same records.
func TestDoubleFetchDeliversTheRecordsOnce(t *testing.T) {
	m := fixed()
	toLeader := m.Send(leader, Fetch, at(0))
	toServer := m.Send(finds(t, m, 30_000, 0), Fetch, at(30_000))
	is(t, "the leader's late answer counts", m.Succeed(toLeader, at(30_001)), false)
	is(t, "the server's answer counts", m.Succeed(toServer, at(30_001)), true)
}

func TestNoSecondFetchGoesToAReadyLeader(t *testing.T) {
	m := fixed()
	m.Send(leader, Fetch, at(0))
	m.Send(finds(t, m, 30_000, 0), Fetch, at(30_000))
	is(t, "the leader is ready", m.Ready(leader, Fetch, at(30_001)), true)
	_, found := m.Find(Fetch, at(30_001), []bootstrap.Node{{ID: leader}}, servers)
	is(t, "found", found, false)
}

func TestEachPageExtendsAFetch(t *testing.T) {
	m := fixed()
	r := m.Send(1, Fetch, at(0))
	m.Extend(r, at(20_000))
	is(t, "expected at 49999", m.Expects(r, at(49_999)), true)
	is(t, "expected at 50000", m.Expects(r, at(50_000)), false)
	m.Extend(r, at(50_000))
	is(t, "revived", m.Expects(r, at(50_000)), false)
}

func TestATimeoutBacksOffIfAsked(t *testing.T) {
	m := New(Config{Timeout: 1000 * ms, Backoff: 100 * ms, BackOffTimeouts: true})
	r := m.Send(1, Fetch, at(0))
	is(t, "expected", m.Expects(r, at(1050)), false)
	is(t, "ready at 1099", m.Ready(1, Fetch, at(1099)), false)
	is(t, "ready at 1100", m.Ready(1, Fetch, at(1100)), true)
}

func TestBackoffGrowsToItsLimitAndASuccessEndsThat(t *testing.T) {
	m := New(Config{Timeout: time.Second, Backoff: 20 * ms, MaxBackoff: 70 * ms})
	fail := func() int {
		m.Fail(m.Send(1, Fetch, at(0)), at(0))
		_, backoff := m.Left(1, Fetch, at(0))
		return int(backoff / ms)
	}
	var got []int
	for range 10 {
		got = append(got, fail())
	}
	if want := []int{20, 20, 20, 40, 40, 40, 70, 70, 70, 70}; !slices.Equal(got, want) {
		t.Fatalf("backoffs = %v, want %v", got, want)
	}
	m.Succeed(m.Send(2, Fetch, at(0)), at(0))
	is(t, "after a success", fail(), 20)
}

func TestJitterSpreadsBackoffsWithinItsShare(t *testing.T) {
	m, seen := New(Config{Timeout: time.Second, Backoff: 100 * ms, Jitter: 0.25}), map[time.Duration]bool{}
	for range 100 {
		m.Fail(m.Send(1, Fetch, at(0)), at(0))
		_, backoff := m.Left(1, Fetch, at(0))
		seen[backoff] = true
		is(t, "within 75ms to 100ms", 75*ms <= backoff && backoff <= 100*ms, true)
	}
	is(t, "spread", len(seen) > 50, true)
}

func TestOneFetchCountsAtATimeAndNothingIsKeptForReadyNodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := New(Config{Timeout: 50 * ms, Backoff: 5 * ms, MaxBackoff: 40 * ms, Jitter: 0.5, BackOffTimeouts: rapid.Bool().Draw(t, "backOffTimeouts")})
		nodes, now, sent := append([]bootstrap.Node{{ID: leader}}, servers...), 0, []Request{{}}
		earlier := func(t *rapid.T) Request { return rapid.SampledFrom(sent).Draw(t, "request") }
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				kind := rapid.SampledFrom([]Kind{Fetch, Query}).Draw(t, "kind")
				if node, found := m.Find(kind, at(now), nodes); found {
					sent = append(sent, m.Send(node.ID, kind, at(now)))
				}
			},
			"succeed": func(t *rapid.T) { m.Succeed(earlier(t), at(now)) },
			"fail":    func(t *rapid.T) { m.Fail(earlier(t), at(now)) },
			"extend":  func(t *rapid.T) { m.Extend(earlier(t), at(now)) },
			"wait":    func(t *rapid.T) { now += rapid.IntRange(1, 60).Draw(t, "ms") },
			"": func(t *rapid.T) {
				expected := slices.DeleteFunc(slices.Clone(sent), func(r Request) bool { return r.Kind != Fetch || !m.Expects(r, at(now)) })
				if len(expected) > 1 {
					t.Fatalf("the answers to all of %v would count", expected)
				}
			},
		})
		if m.InFlight(Fetch, at(now+90)); len(m.entries) > 0 {
			t.Fatalf("every Node is ready, but %v is kept", m.entries)
		}
	})
}
