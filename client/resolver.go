package client

import (
	"context"
	"maps"

	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/resolver"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
)

// Resolver resolves targets of the form rollcall:///GROUP, for grpc.WithResolvers. Each call goes
// to the group's routable members in turn, or where [ToKey], [ToRole] or [To] says, and never to
// a member whose connection is known to be broken. A call with nowhere to go fails with the code
// Unavailable and the reasons, or waits if it has grpc.WaitForReady.
//
// The options narrow the view behind it, which otherwise holds the group's items, roles and positions.
func (c *Client) Resolver(options ...ViewOption) resolver.Builder {
	return resolverBuilder{c, options}
}

type queryKey struct{}

// To routes the calls made with the context by the query, within the connection's group.
func To(ctx context.Context, query Query) context.Context {
	return context.WithValue(ctx, queryKey{}, query)
}

// ToKey sends the calls made with the context to a member that serves the key.
func ToKey(ctx context.Context, key string) context.Context { return To(ctx, Query{Key: key}) }

// ToRole sends the calls made with the context to the role's primary.
func ToRole(ctx context.Context, role string) context.Context { return To(ctx, Query{Role: role}) }

type resolverBuilder struct {
	client  *Client
	options []ViewOption
}

func (resolverBuilder) Scheme() string { return "rollcall" }

func (b resolverBuilder) Build(target resolver.Target, cc resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	group := target.Endpoint()
	if group == "" || target.URL.Host != "" {
		return nil, fault.Invalid.Errorf("the target %q names no group; write it as rollcall:///GROUP, with three slashes", target.URL.String())
	}
	view, err := b.client.openView(append([]ViewOption{Group(group), Positions()}, b.options...))
	if err != nil {
		return nil, err
	}
	r := &groupResolver{group: group, view: view}
	if !b.client.tasks.start(func() { r.run(cc) }) {
		return nil, ErrClosed
	}
	return r, nil
}

// A groupResolver tells gRPC which addresses to keep connections to. The balancer finds it under
// resolverKey, and chooses among them by its view.
type groupResolver struct {
	group string
	view  *View
}

type (
	resolverKey struct{}
	epochKey    struct{}
)

func (r *groupResolver) ResolveNow(resolver.ResolveNowOptions) {}

func (r *groupResolver) Close() { r.view.Close() }

func (r *groupResolver) run(cc resolver.ClientConn) {
	if !r.load(cc) {
		return
	}
	config := cc.ParseServiceConfig(`{"loadBalancingConfig": [{"` + balancerName + `": {}}]}`)
	var told map[string]uint64
	for {
		latest := r.view.replica.latest.Load()
		if epochs := r.addresses(latest.state); told == nil || !maps.Equal(epochs, told) {
			state := resolver.State{ServiceConfig: config, Attributes: attributes.New(resolverKey{}, r)}
			for address, epoch := range epochs {
				// With a new epoch the address is dialled at once, whatever backoff the old one had earned.
				state.Endpoints = append(state.Endpoints, resolver.Endpoint{
					Addresses: []resolver.Address{{Addr: address, Attributes: attributes.New(epochKey{}, epoch)}}})
			}
			told, _ = epochs, cc.UpdateState(state) // An error only asks for another resolution.
		}
		if !r.view.awaitAfter(r.view.ctx, latest) {
			return
		}
	}
}

// load waits for the view's first contents, and meanwhile has calls fail with what is in the way.
func (r *groupResolver) load(cc resolver.ClientConn) bool {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), r.view.replica.requestTimeout)
		err := r.view.WaitFor(ctx, 0)
		if cancel(); err == nil {
			return true
		}
		stopped := r.view.Err() != nil
		if stopped || r.view.replica.trouble.Load() != nil {
			cc.ReportError(err)
		}
		if stopped {
			return false
		}
	}
}

// addresses returns the oldest epoch at each address that a call may be routed to.
func (r *groupResolver) addresses(state *membership.State) map[string]uint64 {
	epochs := map[string]uint64{}
	for m := range state.Members(r.group, "") {
		if epoch, shared := epochs[m.Address]; membership.Live(m) && m.Ready && m.Address != "" && (!shared || m.Epoch < epoch) {
			epochs[m.Address] = m.Epoch
		}
	}
	return epochs
}
