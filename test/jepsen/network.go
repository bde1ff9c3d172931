//go:build linux

package jepsen

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/test/harness"
)

// An effect is what a rule does to a link.
type effect int

const (
	drop effect = iota
	dropOneWay
	reset
	delay
	// lose drops some of the packets.
	lose
)

// A rule affects the link between two nodes, or a client and a node.
type rule struct {
	from, to string
	effect   effect
	delay    time.Duration
}

// between returns the rules for all links from one side to the other.
func between(side, others []string, e effect) (rules []rule) {
	for _, from := range side {
		for _, to := range others {
			if from != to {
				rules = append(rules, rule{from: from, to: to, effect: e})
			}
		}
	}
	return rules
}

type dialer = func(ctx context.Context, address string) (net.Conn, error)

// A wiring carries the traffic: the proxy, or network namespaces.
type wiring interface {
	Dialer(name string) dialer
	// impose applies the rules until they are lifted, and counts the traffic that meets them.
	impose(rules []rule) (hits func() int64, lift func())
}

// A network knows the clients by name.
type network struct {
	wiring
	mu      sync.Mutex
	dialers map[string]dialer
}

func newNetwork(w wiring) *network { return &network{wiring: w, dialers: map[string]dialer{}} }

// as makes a connection a client's.
func (n *network) as(name string) grpc.DialOption {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dialers[name] == nil {
		n.dialers[name] = n.Dialer(name)
	}
	return grpc.WithContextDialer(n.dialers[name])
}

func (n *network) clients() (list []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name := range n.dialers {
		list = append(list, name)
	}
	slices.Sort(list)
	return list
}

// A lost packet holds a TCP stream up until it is sent again, which is how the proxy imitates loss:
// each link in turn flows for up to lossFlow, and stands still for up to lossHold.
const lossFlow, lossHold = 100 * time.Millisecond, 250 * time.Millisecond

type proxy struct{ *harness.Network }

func (p proxy) impose(rules []rule) (hits func() int64, lift func()) {
	ctx, cancel := context.WithCancel(context.Background())
	count := func() (sum int64) {
		for _, r := range rules {
			sum += int64(p.Hits(r.from, r.to) + p.Hits(r.to, r.from))
		}
		return sum
	}
	before := count()
	var flickers sync.WaitGroup
	for i, r := range rules {
		switch r.effect {
		case drop:
			p.Blackhole(r.from, r.to)
		case dropOneWay:
			p.BlackholeOneWay(r.from, r.to)
		case reset:
			p.Reset(r.from, r.to)
		case delay:
			p.Delay(r.from, r.to, r.delay)
		case lose:
			d := newDice(uint64(i), r.from+r.to)
			flickers.Go(func() {
				for sleep.For(ctx, d.between(0, lossFlow)) {
					p.Blackhole(r.from, r.to)
					sleep.For(ctx, d.between(0, lossHold))
					p.Heal(r.from, r.to)
				}
			})
		}
	}
	return func() int64 { return count() - before }, func() {
		cancel()
		flickers.Wait()
		for _, r := range rules {
			p.Heal(r.from, r.to)
		}
	}
}
