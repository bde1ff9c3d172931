package client

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/endpointsharding"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/connectivity"

	"github.com/rollcall/rollcall/membership"
)

const balancerName = "rollcall"

func init() { balancer.Register(balancerBuilder{}) }

type balancerBuilder struct{}

func (balancerBuilder) Name() string { return balancerName }

func (balancerBuilder) Build(cc balancer.ClientConn, options balancer.BuildOptions) balancer.Balancer {
	b := &groupBalancer{ClientConn: cc}
	b.Balancer = endpointsharding.NewBalancer(b, options, balancer.Get(pickfirst.Name).Build, endpointsharding.Options{})
	return b
}

// A groupBalancer leaves the connections to gRPC's own balancers, and replaces their picker.
type groupBalancer struct {
	balancer.Balancer
	balancer.ClientConn

	mu     sync.Mutex
	source *groupResolver
	state  balancer.State
}

func (b *groupBalancer) UpdateClientConnState(state balancer.ClientConnState) error {
	source, ok := state.ResolverState.Attributes.Value(resolverKey{}).(*groupResolver)
	if !ok {
		return balancer.ErrBadResolverState
	}
	b.mu.Lock()
	if b.source != source {
		b.source = source
		source.view.replica.tasks.start(func() { b.wakeCalls(source.view) })
	}
	b.mu.Unlock()
	return b.Balancer.UpdateClientConnState(balancer.ClientConnState{ResolverState: pickfirst.EnableHealthListener(state.ResolverState)})
}

// UpdateState receives the state of the connections.
func (b *groupBalancer) UpdateState(state balancer.State) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source != nil {
		p := &picker{source: b.source, backends: map[string]balancer.State{}}
		p.turn.Store(rand.Uint32())
		for _, child := range endpointsharding.ChildStatesFromPicker(state.Picker) {
			p.backends[child.Endpoint.Addresses[0].Addr] = child.State
		}
		state.Picker = p
	}
	b.state = state
	b.ClientConn.UpdateState(state)
}

// wakeCalls has the calls that wait for a backend pick again whenever the view changes.
func (b *groupBalancer) wakeCalls(view *View) {
	for {
		latest := view.replica.latest.Load()
		b.mu.Lock()
		if b.state.Picker != nil {
			b.ClientConn.UpdateState(b.state)
		}
		b.mu.Unlock()
		if !view.awaitAfter(view.ctx, latest) {
			return
		}
	}
}

type picker struct {
	source   *groupResolver
	backends map[string]balancer.State
	turn     atomic.Uint32
	// whole caches the routing of calls with no query, which weighs every member of the group.
	whole atomic.Pointer[routed]
}

type routed struct {
	state *membership.State
	Routing
}

func (p *picker) route(query Query) Routing {
	state, plain := p.source.view.State(), query == Query{}
	if query.Group = p.source.group; !plain {
		return Route(state, query)
	}
	cached := p.whole.Load()
	if cached == nil || cached.state != state {
		cached = &routed{state, Route(state, query)}
		p.whole.Store(cached)
	}
	return cached.Routing
}

func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	query, _ := info.Ctx.Value(queryKey{}).(Query)
	routing, inOrder := p.route(query), query.Role != ""
	var ready []balancer.Picker
	var broken error
	var connecting bool
	for _, m := range routing.Members {
		backend, known := p.backends[m.Address]
		switch {
		case m.Address == "":
			broken = fmt.Errorf("%q has no address", m.Id)
		case known && backend.ConnectivityState == connectivity.Ready:
			ready = append(ready, backend.Picker)
		case known && backend.ConnectivityState == connectivity.TransientFailure:
			_, err := backend.Picker.Pick(info)
			broken = fmt.Errorf("%q cannot be reached: %v", m.Id, err) //nolint:errorlint // A status would stop calls from waiting.
		default:
			connecting = true
		}
		if inOrder && (connecting || len(ready) > 0) {
			break
		}
	}
	switch {
	case len(ready) > 0:
		return ready[p.turn.Add(1)%uint32(len(ready))].Pick(info)
	case connecting:
		return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
	}
	wanted := "is routable"
	if query.Key != "" {
		wanted = fmt.Sprintf("serves the key %q", query.Key)
	} else if query.Role != "" {
		wanted = fmt.Sprintf("can act for the role %q", query.Role)
	}
	err := fmt.Errorf("no member of the group %q %s", p.source.group, wanted)
	if len(routing.Passed) > 0 {
		err = fmt.Errorf("%w: %s", err, routing.Explain())
	}
	return balancer.PickResult{}, because(err, broken)
}
