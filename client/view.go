package client

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A ViewOption chooses a part of the record.
type ViewOption func(*viewChoice)

type viewChoice struct {
	filter    pb.Filter
	positions bool
}

// Group chooses the members of these groups, with their items and roles.
func Group(names ...string) ViewOption {
	return func(c *viewChoice) { c.filter.Groups = append(c.filter.Groups, names...) }
}

// Prefix chooses the items and roles whose keys and names begin so.
func Prefix(prefix string) ViewOption {
	return func(c *viewChoice) { c.filter.Prefix = prefix }
}

// A Kind is a kind of change.
type Kind = pb.ChangeKind

// The kinds of change. A view has members, items and roles unless Kinds says otherwise.
const (
	KindMembers    = pb.ChangeKind_CHANGE_KIND_MEMBERS
	KindItems      = pb.ChangeKind_CHANGE_KIND_ITEMS
	KindRoles      = pb.ChangeKind_CHANGE_KIND_ROLES
	KindHeartbeats = pb.ChangeKind_CHANGE_KIND_HEARTBEATS
	KindEvents     = pb.ChangeKind_CHANGE_KIND_EVENTS
)

// Kinds chooses these kinds only. Items and heartbeats bring members with them.
func Kinds(kinds ...Kind) ViewOption {
	return func(c *viewChoice) { c.filter.Kinds = append(c.filter.Kinds, kinds...) }
}

// Positions keeps members' positions and last-heard times current as well, to about a second.
// Routing by lag needs it.
func Positions() ViewOption {
	return func(c *viewChoice) { c.positions = true }
}

func filterOf(options []ViewOption) (membership.Filter, error) {
	var choice viewChoice
	for _, option := range options {
		option(&choice)
	}
	filter, err := membership.NewFilter(&choice.filter)
	if choice.positions {
		filter.Kinds |= membership.KindHeartbeats | membership.KindMembers
	}
	return filter, err
}

// A View is a copy of the record that one fetch keeps current. It never goes back, and keeps its
// contents while it is stale. Reads take no lock; each shows one revision, and State gives several
// reads the same one.
type View struct {
	replica *replica
	ctx     context.Context
	close   func()
}

// View blocks until the view is loaded and shows all that this Client's members have written. The
// context bounds only that wait: the view follows until it or the Client is closed. Views of one
// Client that choose the same part share one fetch and one copy.
func (c *Client) View(ctx context.Context, options ...ViewOption) (*View, error) {
	v, err := c.openView(options)
	if err != nil {
		return nil, err
	}
	if err := v.WaitFor(ctx, c.written.Load()); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (c *Client) openView(options []ViewOption) (*View, error) {
	filter, err := filterOf(options)
	if err != nil {
		return nil, err
	}
	r := c.replicas.open(c.finder, filter)
	ctx, cancel := context.WithCancelCause(r.ctx)
	return &View{replica: r, ctx: ctx, close: sync.OnceFunc(func() {
		cancel(ErrClosed)
		c.replicas.release(r)
	})}, nil
}

// Close stops following. The contents stay readable.
func (v *View) Close() { v.close() }

// Err is nil while the view follows, and then ErrClosed or the refusal that stopped it.
func (v *View) Err() error { return context.Cause(v.ctx) }

// State returns the contents at one revision, which later changes do not touch. It is read-only.
func (v *View) State() *membership.State { return v.replica.latest.Load().state }

// Revision is the revision that the view shows.
func (v *View) Revision() uint64 { return v.State().Revision() }

// Stale reports whether the view is out of touch with the cluster, so that its contents may be old.
func (v *View) Stale() bool { return v.ctx.Err() != nil || v.replica.stale() }

// WaitFor blocks until the view shows the revision or a later one. If the view's filter hides that
// revision's change, it takes until the next bookmark, half a second at most.
func (v *View) WaitFor(ctx context.Context, revision uint64) error {
	for {
		latest := v.replica.latest.Load()
		if latest.loaded && latest.state.Revision() >= revision {
			return nil
		}
		if v.awaitAfter(ctx, latest) {
			continue
		}
		if err := v.Err(); err != nil {
			return err
		}
		if v.Stale() {
			return v.replica.gaveUp(ctx)
		}
		return ctx.Err()
	}
}

// awaitAfter reports whether a later snapshot came before ctx or the view ended.
func (v *View) awaitAfter(ctx context.Context, s *snapshot) bool {
	select {
	case <-s.superseded:
		return ctx.Err() == nil && v.ctx.Err() == nil
	case <-ctx.Done():
	case <-v.ctx.Done():
	}
	return false
}

// Members lists the members by id, the retained dead and departed included.
func (v *View) Members() []*pb.Member { return slices.Collect(v.State().Members("", "")) }

// Member returns one member, or nil.
func (v *View) Member(id string) *pb.Member { return v.State().Member(id) }

// Serving lists, by id, the alive and suspect members that serve the key. Route chooses among them.
func (v *View) Serving(key string) (members []*pb.Member) {
	for _, m := range v.State().Serving(key) {
		members = append(members, m)
	}
	return members
}

// Items yields the served items with the prefix, by key and then member.
func (v *View) Items(prefix string) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		state := v.State()
		for it := range state.Items(prefix, Item{}) {
			if membership.Offers(state.Member(it.MemberID)) && !yield(it) {
				return
			}
		}
	}
}

// Role returns one role with its data, or nil.
func (v *View) Role(name string) *pb.Role { return v.State().Role(name) }

// Roles lists the roles by name.
func (v *View) Roles() []*pb.Role { return slices.Collect(v.State().Roles("", "")) }

// Route answers the query from the view's contents.
func (v *View) Route(query Query) Routing { return Route(v.State(), query) }

// Changes yields the view's present contents as changes, and then each change as it comes, until
// ctx or the view ends. Applied to an empty state, they give the view's. When a change is yielded,
// the view already shows it.
//
// A reset, or a stretch that a slow consumer has missed, comes as a difference: it names only what
// differs, adds before it takes away, and leaves out events. Nothing queues up without bound.
func (v *View) Changes(ctx context.Context) iter.Seq[*pb.Change] {
	return v.ChangesSince(ctx, nil)
}

// ChangesSince is Changes for a consumer that already has a state which State returned.
func (v *View) ChangesSince(ctx context.Context, state *membership.State) iter.Seq[*pb.Change] {
	return func(yield func(*pb.Change) bool) {
		v.replica.consumers.Add(1)
		defer v.replica.consumers.Add(-1)
		for seen := state; ; {
			latest := v.replica.latest.Load()
			for change := range latest.since(seen) {
				if ctx.Err() != nil || !yield(change) {
					return
				}
			}
			if seen = latest.state; !v.awaitAfter(ctx, latest) {
				return
			}
		}
	}
}
