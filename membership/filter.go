package membership

import (
	"slices"
	"strings"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Kinds is a set of kinds of change.
type Kinds uint8

// The kinds of change.
const (
	KindMembers    Kinds = 1 << pb.ChangeKind_CHANGE_KIND_MEMBERS
	KindItems      Kinds = 1 << pb.ChangeKind_CHANGE_KIND_ITEMS
	KindRoles      Kinds = 1 << pb.ChangeKind_CHANGE_KIND_ROLES
	KindHeartbeats Kinds = 1 << pb.ChangeKind_CHANGE_KIND_HEARTBEATS
	KindEvents     Kinds = 1 << pb.ChangeKind_CHANGE_KIND_EVENTS
	// KindTokens holds the hashes of access tokens, which only nodes may be sent.
	KindTokens Kinds = 1 << pb.ChangeKind_CHANGE_KIND_TOKENS
	// KindLinks holds every link with its mirror, as nodes copy them.
	KindLinks Kinds = 1 << pb.ChangeKind_CHANGE_KIND_LINKS

	DefaultKinds = KindMembers | KindItems | KindRoles
	// AllKinds is all that a reader may see, and NodeKinds the whole state.
	AllKinds  = DefaultKinds | KindHeartbeats | KindEvents
	NodeKinds = AllKinds | KindTokens | KindLinks
)

const maxFilterGroups = 64

// KindsOf returns the kinds that a change has parts of.
func KindsOf(c *pb.Change) (kinds Kinds) {
	if len(c.Members)+len(c.RemovedMembers) > 0 {
		kinds |= KindMembers
	}
	if c.Items != nil {
		kinds |= KindItems
	}
	if len(c.Roles)+len(c.RemovedRoles) > 0 {
		kinds |= KindRoles
	}
	if c.Heartbeats != nil {
		kinds |= KindHeartbeats
	}
	if len(c.Events) > 0 {
		kinds |= KindEvents
	}
	if c.Link != nil {
		kinds |= KindLinks
	}
	if len(c.Tokens)+len(c.RevokedTokens) > 0 {
		kinds |= KindTokens
	}
	return kinds
}

// A Filter chooses a part of the record. Applying the selected parts of all changes gives the same
// state as selecting from the whole state.
type Filter struct {
	Kinds Kinds
	// Groups is sorted, and empty for all.
	Groups    []string
	Prefix    string
	Candidate string
	// Link names the mirror that the rest chooses from; empty for the cluster's own record.
	Link string
}

// NewFilter checks a filter from the wire. Nil gives the default kinds, and nothing else.
func NewFilter(wire *pb.Filter) (Filter, error) {
	f := Filter{Prefix: wire.GetPrefix(), Candidate: wire.GetCandidate(), Link: wire.GetLink()}
	if len(wire.GetGroups()) > maxFilterGroups {
		return f, fault.TooLarge.Errorf("the filter names %d groups, and the limit is %d", len(wire.Groups), maxFilterGroups)
	}
	for _, group := range wire.GetGroups() {
		if err := checkText("group", group, MaxNameBytes); err != nil {
			return f, err
		}
		if group != "" {
			f.Groups = append(f.Groups, group)
		}
	}
	slices.Sort(f.Groups)
	f.Groups = slices.Compact(f.Groups)
	for _, kind := range wire.GetKinds() {
		if kind < pb.ChangeKind_CHANGE_KIND_MEMBERS || kind > pb.ChangeKind_CHANGE_KIND_LINKS {
			return f, fault.Invalid.Errorf("%v is not a kind of change; use members, items, roles, heartbeats or events", kind)
		}
		f.Kinds |= 1 << kind
	}
	if f.Kinds == 0 {
		f.Kinds = DefaultKinds
	}
	if f.Kinds&(KindItems|KindHeartbeats) != 0 {
		f.Kinds |= KindMembers
	}
	if f.Link != "" {
		if err := CheckLinkName(f.Link); err != nil {
			return f, err
		}
	}
	if err := checkLength("prefix", f.Prefix, MaxKeyBytes); err != nil {
		return f, err
	}
	return f, checkText("candidate", f.Candidate, MaxNameBytes)
}

// Proto returns the filter as a message.
func (f Filter) Proto() *pb.Filter {
	wire := &pb.Filter{Groups: f.Groups, Prefix: f.Prefix, Candidate: f.Candidate, Link: f.Link}
	for kind := pb.ChangeKind_CHANGE_KIND_MEMBERS; kind <= pb.ChangeKind_CHANGE_KIND_LINKS; kind++ {
		if f.Kinds&(1<<kind) != 0 {
			wire.Kinds = append(wire.Kinds, kind)
		}
	}
	return wire
}

// Covers reports whether f chooses all that narrower does.
func (f Filter) Covers(narrower Filter) bool {
	groups := len(f.Groups) == 0 ||
		len(narrower.Groups) > 0 && !slices.ContainsFunc(narrower.Groups, func(g string) bool { return !f.HasGroup(g) })
	return groups && f.Link == narrower.Link && narrower.Kinds&^f.Kinds == 0 && strings.HasPrefix(narrower.Prefix, f.Prefix) &&
		(f.Candidate == "" || f.Candidate == narrower.Candidate)
}

// HasGroup reports whether the filter chooses the group.
func (f Filter) HasGroup(group string) bool {
	return len(f.Groups) == 0 || slices.Contains(f.Groups, group)
}

func (f Filter) hasKey(key string) bool { return strings.HasPrefix(key, f.Prefix) }

func (f Filter) hasRole(r *pb.Role) bool {
	return f.hasKey(r.Name) && (len(f.Groups) == 0 || slices.ContainsFunc(r.Groups, f.HasGroup)) &&
		(f.Candidate == "" || Candidacy(r, f.Candidate) != nil)
}

// Select returns the part of a change that the filter chooses, or nil if there is none.
func (f Filter) Select(c *pb.Change) *pb.Change {
	out := &pb.Change{Revision: c.Revision, Time: c.Time, UpstreamRevision: c.UpstreamRevision}
	if f.Kinds&KindMembers != 0 {
		out.RemovedMembers, out.Members = inGroups(f, c.RemovedMembers), inGroups(f, c.Members)
	}
	if items := c.Items; f.Kinds&KindItems != 0 && items != nil && f.HasGroup(items.Group) {
		out.Items = &pb.ItemChange{MemberId: items.MemberId, Group: items.Group, Cleared: items.Cleared,
			Drop: keep(items.Drop, f.hasKey), Put: keep(items.Put, func(it *pb.Item) bool { return f.hasKey(it.Key) })}
		if !items.Cleared && len(out.Items.Drop)+len(out.Items.Put) == 0 {
			out.Items = nil
		}
	}
	if f.Kinds&KindRoles != 0 {
		f.selectRoles(c, out)
	}
	if d := c.Heartbeats; f.Kinds&KindHeartbeats != 0 && d != nil {
		out.Heartbeats = &pb.HeartbeatDigest{Time: d.Time, Late: inGroups(f, d.Late), Moved: inGroups(f, d.Moved)}
	}
	if f.Kinds&KindEvents != 0 {
		out.Events = inGroups(f, c.Events)
	}
	if f.Kinds&KindTokens != 0 {
		out.RevokedTokens, out.Tokens = c.RevokedTokens, c.Tokens
	}
	if f.Kinds&KindLinks != 0 {
		out.Link = c.Link
	}
	if KindsOf(out) == 0 {
		return nil
	}
	return out
}

// selectRoles relies on two habits of the Machine: a role's data never comes without the role, and
// it comes again whenever the role may have entered a filter.
func (f Filter) selectRoles(c, out *pb.Change) {
	out.Roles = keep(c.Roles, f.hasRole)
	if len(c.RoleData) > 0 {
		chosen := make(map[string]bool, len(out.Roles))
		for _, r := range out.Roles {
			chosen[r.Name] = true
		}
		out.RoleData = keep(c.RoleData, func(d *pb.RoleData) bool { return chosen[d.Role] })
	}
	if f.Candidate == "" {
		out.RemovedRoles = keep(c.RemovedRoles, f.hasKey)
		return
	}
	for _, name := range c.RemovedRoles { // A role that is put again may have lost the filter's groups.
		if slices.ContainsFunc(c.Roles, func(r *pb.Role) bool {
			return r.Name == name && f.hasKey(name) && Candidacy(r, f.Candidate) != nil && !f.hasRole(r)
		}) {
			out.RemovedRoles = append(out.RemovedRoles, name)
		}
	}
	for _, w := range c.Withdrawals {
		if w.MemberId == f.Candidate && f.hasKey(w.Role) {
			out.RemovedRoles = append(out.RemovedRoles, w.Role)
		}
	}
}

func inGroups[T interface{ GetGroup() string }](f Filter, list []T) []T {
	return keep(list, func(x T) bool { return f.HasGroup(x.GetGroup()) })
}

// keep returns the elements that pass, and never modifies the list.
func keep[T any](list []T, pass func(T) bool) (kept []T) {
	for _, x := range list {
		if pass(x) {
			kept = append(kept, x)
		}
	}
	return kept
}
