//go:build linux

package harness

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"
)

// Anyone matches every node, process and client in a rule.
const Anyone = "*"

// A Network is a TCP proxy at every node's advertised address. Its rules name the two ends: a Node's
// or Process's Name, the name of a Client or Dialer, or Anyone. They hold for present and future
// connections, whichever end dials, and across restarts, until Heal. HTTP does not pass through it.
type Network struct {
	t       testing.TB
	callers callers
	tasks   sync.WaitGroup

	mu      sync.Mutex
	rules   []rule
	flows   map[*flow]struct{}
	hits    map[[2]string]int
	changed chan struct{} // Closed and replaced when the rules change.
}

// A rule affects the bytes that travel from one end to the other.
type rule struct {
	from, to string
	effect
}

type effect struct {
	reset, hold bool
	delay       time.Duration
}

func (r rule) covers(from, to string) bool {
	return from != to && (r.from == from || r.from == Anyone) && (r.to == to || r.to == Anyone)
}

func newNetwork(t testing.TB) *Network {
	n := &Network{t: t, flows: map[*flow]struct{}{}, hits: map[[2]string]int{}, changed: make(chan struct{})}
	n.callers.dialers = map[netip.Addr]string{}
	t.Cleanup(func() {
		n.Reset(Anyone, Anyone)
		n.tasks.Wait()
	})
	return n
}

// Reset ends the connections between a and b with a TCP reset, and new ones as soon as they are made.
func (n *Network) Reset(a, b string) {
	n.add(rule{a, b, effect{reset: true}}, rule{b, a, effect{reset: true}})
	n.eachFlow(a, b, (*flow).abort)
}

// Blackhole lets nothing pass between a and b, not even the end of a connection, and tells neither.
// As with TCP, what was sent meanwhile arrives after Heal.
func (n *Network) Blackhole(a, b string) {
	n.add(rule{a, b, effect{hold: true}}, rule{b, a, effect{hold: true}})
}

// BlackholeOneWay is Blackhole for the bytes that travel in one direction.
func (n *Network) BlackholeOneWay(from, to string) { n.add(rule{from, to, effect{hold: true}}) }

// Delay holds back the bytes between a and b for the time, in each direction.
func (n *Network) Delay(a, b string, d time.Duration) {
	n.add(rule{a, b, effect{delay: d}}, rule{b, a, effect{delay: d}})
}

// Silence black-holes the present connections between a and b for good, as a firewall that has
// forgotten them does. New connections work.
func (n *Network) Silence(a, b string) { n.eachFlow(a, b, func(f *flow) { f.silenced.Store(true) }) }

// Heal removes the rules that were made for exactly this pair, in either order.
func (n *Network) Heal(a, b string) {
	n.edit(func(rules []rule) []rule {
		return slices.DeleteFunc(rules, func(r rule) bool { return r.from == a && r.to == b || r.from == b && r.to == a })
	})
}

// HealAll removes every rule.
func (n *Network) HealAll() { n.edit(func([]rule) []rule { return nil }) }

// Dialer returns a dial function, as grpc.WithContextDialer takes it, whose connections bear the name.
func (n *Network) Dialer(name string) func(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: n.callers.newSource(name)}
	return func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	}
}

// Source returns a new loopback address. Connections from it bear the name, which is far cheaper
// than finding the process that made each.
func (n *Network) Source(name string) net.IP { return n.callers.newSource(name).(*net.TCPAddr).IP }

func (n *Network) add(added ...rule) {
	n.edit(func(rules []rule) []rule { return append(rules, added...) })
}

func (n *Network) edit(change func([]rule) []rule) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = change(n.rules)
	close(n.changed)
	n.changed = make(chan struct{})
}

// Hits counts the times that a rule has met traffic from one end to the other, named exactly.
func (n *Network) Hits(from, to string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hits[[2]string{from, to}]
}

// between returns the sum of the rules for traffic in one direction, and a channel that is closed when it may have changed.
func (n *Network) between(from, to string) (sum effect, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rules {
		if r.covers(from, to) {
			sum = effect{sum.reset || r.reset, sum.hold || r.hold, sum.delay + r.delay}
			n.hits[[2]string{from, to}]++
		}
	}
	return sum, n.changed
}

func (n *Network) eachFlow(a, b string, do func(*flow)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	pair := rule{from: a, to: b}
	for f := range n.flows {
		if pair.covers(f.caller, f.node) || pair.covers(f.node, f.caller) {
			do(f)
		}
	}
}

// track makes a flow subject to Reset and Silence until the returned function is called.
func (n *Network) track(f *flow) (forget func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.flows[f] = struct{}{}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.flows, f)
	}
}
