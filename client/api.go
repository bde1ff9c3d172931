package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Client is one process's connection to a cluster.
type Client struct{}

// New returns a Client for a list such as "ctl-1:7400,ctl-2:7400". It dials nothing until used.
func New(bootstrapList string, options ...Option) (*Client, error) { return nil, errors.ErrUnsupported }

// Close stops all of the Client's members and views. Members do not leave: they time out.
func (c *Client) Close() error { return nil }

// Conn sends any call to the leader, and sends it again only when that is safe.
func (c *Client) Conn() grpc.ClientConnInterface { return nil }

// ClusterID is the pinned cluster id, or empty before any node has answered.
func (c *Client) ClusterID() string { return "" }

// Leader asks who leads.
func (c *Client) Leader(ctx context.Context) (*pb.GetLeaderResponse, error) { return nil, nil }

// AwaitLeader blocks until a leader of a term after the given one is known.
func (c *Client) AwaitLeader(ctx context.Context, afterTerm uint64) (*pb.GetLeaderResponse, error) {
	return nil, nil
}

// Status reads the leader, the revision and the counts of members.
func (c *Client) Status(ctx context.Context) (*pb.GetStatusResponse, error) { return nil, nil }

// Learn adds nodes to those that the Client tries.
func (c *Client) Learn(nodes ...*pb.Node) {}

// Follow calls page with each page of the feed, bookmarks too, until ctx ends, page fails or a
// refusal is final.
func (c *Client) Follow(ctx context.Context, filter *pb.Filter, cursor string, page func(*pb.FetchResponse) error) error {
	return nil
}

// Role reads a role with its data, linearizably. An unknown one gives ErrNotFound.
func (c *Client) Role(ctx context.Context, name string) (*pb.Role, error) { return nil, nil }

// CheckToken returns nil if the token is the role's current one, and ErrStaleToken if it is not.
func (c *Client) CheckToken(ctx context.Context, role string, token uint64) error { return nil }

// A Member describes a process that joins. Only the ID is required.
type Member struct {
	ID, Address, Group string
	Labels             map[string]string
	// SessionTimeout and HeartbeatInterval are the cluster's if zero.
	SessionTimeout, HeartbeatInterval time.Duration
	// NotReady keeps the member out of routing until SetReady.
	NotReady bool
}

// A Membership is a joined member. It beats, and registers anew if it must, until it leaves, is
// evicted, or its Client is closed.
type Membership struct{}

// Join registers a member; ctx bounds only that. It waits for absent controllers and for the lease
// of a crashed predecessor, and gives ErrIDInUse for a living holder of the id.
func (c *Client) Join(ctx context.Context, member Member) (*Membership, error) { return nil, nil }

// ID is the member's id.
func (m *Membership) ID() string { return "" }

// Epoch is the revision of the latest registration.
func (m *Membership) Epoch() uint64 { return 0 }

// SessionTimeout is the timeout in force.
func (m *Membership) SessionTimeout() time.Duration { return 0 }

// Lease is how much longer the member may act as itself; zero if it may not.
func (m *Membership) Lease() time.Duration { return 0 }

// LeaseEnd is when the lease ends unless it is renewed, on the monotonic clock.
func (m *Membership) LeaseEnd() time.Time { return time.Time{} }

// Done is closed when the membership is over for good.
func (m *Membership) Done() <-chan struct{} { return nil }

// Err is nil until Done, and then ErrLeft, ErrEvicted, ErrClosed or a final refusal.
func (m *Membership) Err() error { return nil }

// SetReady puts the member into routing, or takes it out.
func (m *Membership) SetReady(ctx context.Context, ready bool) error { return nil }

// Drain takes the member out of routing and has its roles handed over.
func (m *Membership) Drain(ctx context.Context) error { return nil }

// Undrain ends draining.
func (m *Membership) Undrain(ctx context.Context) error { return nil }

// SetPositions replaces the positions that the next beat reports. It does not block.
func (m *Membership) SetPositions(positions map[string]int64) error { return nil }

// Leave ends the Lead calls, waits for their functions, and ends the epoch.
func (m *Membership) Leave(ctx context.Context) error { return nil }

// An Item is a key and value. MemberID is ignored in an announcement.
type Item = membership.Item

// Announce adds items, or changes their values.
func (m *Membership) Announce(ctx context.Context, items ...Item) error { return nil }

// Drop withdraws items.
func (m *Membership) Drop(ctx context.Context, keys ...string) error { return nil }

// Update drops and puts items in one atomic step.
func (m *Membership) Update(ctx context.Context, put []Item, drop []string) error { return nil }

// Replace makes the items the member's whole set, and sends only the difference.
func (m *Membership) Replace(ctx context.Context, items []Item) error { return nil }

// A LeadOption sets a term of a candidacy.
type LeadOption func(*leadTerms)

type leadTerms struct{}

// Priority makes the member win a free role over candidates with a lower one.
func Priority(priority int32) LeadOption { return nil }

// MaxLag lets the member win only while its position is within lag of the highest known.
func MaxLag(position string, lag int64) LeadOption { return nil }

// StopMargin ends the primary's context this long before its lease ends.
func StopMargin(margin time.Duration) LeadOption { return nil }

// Lead stands for a role, and runs fn whenever the member is its primary. The context of fn ends
// before the lease does, or for a handover; then Lead goes on standing. When fn returns by itself,
// Lead resigns and returns its error.
func (m *Membership) Lead(ctx context.Context, role string, fn func(ctx context.Context, token uint64) error, options ...LeadOption) error {
	return nil
}

// SetRoleData writes a role's durable value, if the token is current.
func (m *Membership) SetRoleData(ctx context.Context, role string, token uint64, data string) error {
	return nil
}

// A ViewOption chooses a part of the record.
type ViewOption func(*pb.Filter)

// Group chooses the members of these groups, with their items and roles.
func Group(names ...string) ViewOption { return nil }

// Prefix chooses the items and roles whose keys and names begin so.
func Prefix(prefix string) ViewOption { return nil }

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

// Kinds chooses these kinds only.
func Kinds(kinds ...Kind) ViewOption { return nil }

// Positions keeps members' positions and last-heard times current as well.
func Positions() ViewOption { return nil }

// A View is a copy of the record that one fetch keeps current. Reads take no lock.
type View struct{}

// View blocks until the view is loaded; ctx bounds only that.
func (c *Client) View(ctx context.Context, options ...ViewOption) (*View, error) { return nil, nil }

// Close stops following. The contents stay readable.
func (v *View) Close() {}

// Err is nil while the view follows, and then says why it stopped.
func (v *View) Err() error { return nil }

// State returns the contents at one revision, which later changes do not touch.
func (v *View) State() *membership.State { return nil }

// Revision is the revision that the view shows.
func (v *View) Revision() uint64 { return 0 }

// Stale reports whether the view is out of touch with the cluster.
func (v *View) Stale() bool { return false }

// WaitFor blocks until the view shows the revision or a later one.
func (v *View) WaitFor(ctx context.Context, revision uint64) error { return nil }

// Members lists the members by id, the retained dead and departed included.
func (v *View) Members() []*pb.Member { return nil }

// Member returns one member, or nil.
func (v *View) Member(id string) *pb.Member { return nil }

// Serving lists the alive and suspect members that serve the key.
func (v *View) Serving(key string) []*pb.Member { return nil }

// Items yields the served items with the prefix, by key and then member.
func (v *View) Items(prefix string) iter.Seq[Item] { return nil }

// Role returns one role with its data, or nil.
func (v *View) Role(name string) *pb.Role { return nil }

// Roles lists the roles by name.
func (v *View) Roles() []*pb.Role { return nil }

// Changes yields the view's contents as changes, and then each change, until ctx or the view ends.
func (v *View) Changes(ctx context.Context) iter.Seq[*pb.Change] { return nil }

// ChangesSince yields the changes that follow a state which State returned.
func (v *View) ChangesSince(ctx context.Context, state *membership.State) iter.Seq[*pb.Change] {
	return nil
}

// Route answers the query from the view's contents.
func (v *View) Route(query Query) Routing { return Routing{} }

// A Query asks where to send a request: to a group, to those that serve a key, or to a role's primary.
type Query struct {
	Group, Key, Role string
	// Standbys also admits a role's other candidates, after the primary.
	Standbys bool
	// Position, if set, admits only members within MaxLag of the highest that any candidate reports.
	Position string
	MaxLag   int64
}

// A Routing is the answer to a Query.
type Routing struct {
	// Members can take the request, best first.
	Members []*pb.Member
	// Suspect is set when none was alive, so that Members holds suspect ones.
	Suspect bool
	Passed  []Passed
}

// Passed says why a member was passed over.
type Passed struct {
	Member *pb.Member
	Reason string
}

// Route answers a query from one state.
func Route(state *membership.State, query Query) Routing { return Routing{} }

// Resolver resolves rollcall:///GROUP for grpc.WithResolvers.
func (c *Client) Resolver(options ...ViewOption) resolver.Builder { return nil }

// ToKey sends the calls made with the context to a member that serves the key.
func ToKey(ctx context.Context, key string) context.Context { return ctx }

// ToRole sends the calls made with the context to the role's primary.
func ToRole(ctx context.Context, role string) context.Context { return ctx }

// To routes the calls made with the context by the query.
func To(ctx context.Context, query Query) context.Context { return ctx }
