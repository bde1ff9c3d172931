package main

import "slices"

const (
	perSecond    = "/s"
	milliseconds = "ms"
	microseconds = "µs"
	mebibytes    = "MiB"
	ofACore      = "%"
)

// A measure is one row of the results. More is better for a rate, and less for any other unit.
type measure struct {
	name, unit string
	// goal is the ratio to reach, or 0 for a measure that is only reported.
	goal float64
	// tuned lets peers with short timers be the better peer.
	tuned bool
	// peersOf names the measure that supplies the peers' figures, if only Rollcall takes this one.
	peersOf string
	what    string
}

var measures = []measure{
	{name: "leader-crash", unit: milliseconds, goal: 8, tuned: true, what: "leader kill -9 to the next acknowledged write"},
	{name: "leader-freeze", unit: milliseconds, goal: 2.5, what: "leader SIGSTOP to the next acknowledged write"},
	{name: "member-crash", unit: milliseconds, goal: 20, tuned: true, what: "member kill -9 to a watcher being told: suspect in Rollcall, expired in the peers"},
	{name: "member-freeze", unit: milliseconds, goal: 2, what: "member SIGSTOP to a watcher being told: suspect in Rollcall, expired in the peers"},
	{name: "mass-failure", unit: milliseconds, goal: 10, what: "5,000 members die at once: time past their timeout until all are reported dead"},
	{name: "write-rate", unit: perSecond, goal: 3, what: "durable writes, 256 callers"},
	{name: "register-rate", unit: perSecond, goal: 2, what: "registrations, 256 callers"},
	{name: "write-latency", unit: milliseconds, goal: 1.3, what: "one caller's write, p50"},
	{name: "read-rate", unit: perSecond, goal: 5, what: "linearizable reads, 256 callers"},
	{name: "read-latency", unit: milliseconds, goal: 2, what: "one caller's linearizable read, p50"},
	{name: "fan-out", unit: milliseconds, goal: 2, what: "one write to the last of 1,000 watchers, a connection each, p50"},
	{name: "beat-cpu", unit: microseconds, goal: 2, what: "three servers' CPU for a beat; 5,000 members, a connection each, one beat a second"},
	{name: "member-memory", unit: mebibytes, goal: 2, what: "the leader's RSS with those members"},
	{name: "item-sync", unit: milliseconds, goal: 3, what: "a new reader loads 1,000,000 items"},
	{name: "item-memory", unit: mebibytes, goal: 2, what: "the largest node's RSS with those items"},
	{name: "idle-memory", unit: mebibytes, goal: 1.2, what: "the largest node's RSS at rest"},

	{name: "leader-crash-5000", unit: milliseconds, tuned: true, what: "leader-crash with 5,000 members connected"},
	{name: "member-dead", unit: milliseconds, what: "member kill -9 to a watcher being told that it is dead, at a 4 s timeout"},
	{name: "write-rate-p99", unit: milliseconds, what: "a write among 256 callers, p99"},
	{name: "register-rate-p99", unit: milliseconds, what: "a registration among 256 callers, p99"},
	{name: "write-latency-p99", unit: milliseconds, what: "one caller's write, p99"},
	{name: "read-rate-p99", unit: milliseconds, what: "a read among 256 callers, p99"},
	{name: "read-latency-p99", unit: milliseconds, what: "one caller's read, p99"},
	{name: "fan-out-p99", unit: milliseconds, what: "fan-out, p99"},
	{name: "fan-out-shared", unit: milliseconds, what: "fan-out with the watchers on 8 clients, p50"},
	{name: "write-rate-grpc", unit: perSecond, peersOf: "write-rate", what: "write-rate by plain unary gRPC, against the peers' Go clients"},
	{name: "write-rate-http", unit: perSecond, peersOf: "write-rate", what: "write-rate by HTTP and JSON, against the peers' Go clients"},
	{name: "read-rate-grpc", unit: perSecond, peersOf: "read-rate", what: "read-rate by plain unary gRPC, against the peers' Go clients"},
	{name: "read-rate-http", unit: perSecond, peersOf: "read-rate", what: "read-rate by HTTP and JSON, against the peers' Go clients"},
	{name: "member-memory-total", unit: mebibytes, what: "three nodes' RSS with 5,000 members"},
	{name: "idle-cpu", unit: ofACore, what: "three nodes' CPU at rest, as a share of one core"},
}

func measureNames() (names []string) {
	for _, m := range measures {
		names = append(names, m.name)
	}
	return names
}

// A scenario is a series of steps on one fresh cluster. A step that leaves the cluster changed
// comes after those that it would disturb.
type scenario struct {
	name string
	runs int
	// lean sizes a JVM's heap for a small footprint, and not for speed.
	lean bool
	// warm puts the cluster under load before the first step.
	warm  func(*trial) error
	steps []step
}

// A step takes one or more measures.
type step struct {
	measures []string
	take     func(*trial) error
	// tuned has the peers take the step with short timers too. onlyRollcall leaves them out.
	tuned, onlyRollcall bool
}

var scenarios = []scenario{
	{name: "load", runs: 3, warm: warmForSpeed, steps: []step{
		{measures: []string{"write-rate", "write-rate-p99"}, take: rate("write-rate", writes, viaClient)},
		{measures: []string{"write-latency", "write-latency-p99"}, take: latency("write-latency", writes)},
		{measures: []string{"read-rate", "read-rate-p99"}, take: rate("read-rate", reads, viaClient)},
		{measures: []string{"read-latency", "read-latency-p99"}, take: latency("read-latency", reads)},
		{measures: []string{"write-rate-grpc"}, take: rate("write-rate-grpc", writes, viaGRPC), onlyRollcall: true},
		{measures: []string{"write-rate-http"}, take: rate("write-rate-http", writes, viaHTTP), onlyRollcall: true},
		{measures: []string{"read-rate-grpc"}, take: rate("read-rate-grpc", reads, viaGRPC), onlyRollcall: true},
		{measures: []string{"read-rate-http"}, take: rate("read-rate-http", reads, viaHTTP), onlyRollcall: true},
		{measures: []string{"fan-out", "fan-out-p99"}, take: fanOut("fan-out", watchers)},
		{measures: []string{"fan-out-shared"}, take: fanOut("fan-out-shared", clients)},
		{measures: []string{"register-rate", "register-rate-p99"}, take: registerRate},
	}},
	{name: "faults", runs: 2, warm: warmForFaults, steps: []step{
		{measures: []string{"member-crash", "member-freeze", "member-dead"}, take: memberFaults, tuned: true},
		{measures: []string{"leader-freeze"}, take: leaderFreeze, tuned: true},
		{measures: []string{"leader-crash"}, take: leaderCrash, tuned: true},
	}},
	{name: "fleet", runs: 2, lean: true, steps: []step{
		{measures: []string{"idle-memory", "idle-cpu"}, take: idle},
		{measures: []string{"beat-cpu", "member-memory", "member-memory-total", "mass-failure"}, take: fleet},
		{measures: []string{"leader-crash-5000"}, take: leaderCrashWithFleet, tuned: true},
	}},
	{name: "items", runs: 2, lean: true, steps: []step{
		{measures: []string{"item-memory", "item-sync"}, take: items},
	}},
}

// wants reports whether any of the measures was chosen, or supplies the peers' figures for one that was.
func (o options) wants(c contender, names ...string) bool {
	return slices.ContainsFunc(measures, func(m measure) bool {
		return slices.Contains(o.measures, m.name) && (slices.Contains(names, m.name) || c.peer() && slices.Contains(names, m.peersOf))
	})
}

// stepsFor returns the steps that the contender must take.
func (s scenario) stepsFor(o options, c contender) []step {
	return slices.DeleteFunc(slices.Clone(s.steps), func(st step) bool {
		return !slices.Contains(o.systems, c.System) || c.Tuned && !st.tuned || c.peer() && st.onlyRollcall || !o.wants(c, st.measures...)
	})
}
