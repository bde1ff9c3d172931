// Package voters holds the rules for changing the voter set. It is pure: the leader describes the
// quorum as a State, and the rules say whether a change may begin and what its next step is.
//
// Guarantees, for any order of failures and leaders:
//   - One change is under way at a time, and each step adds or removes at most one voter.
//   - No step is taken unless a majority of the set before it, and of the set after it, is alive.
//   - A server gets its vote only after it has caught up without one.
//   - There are never more than Max voters, nor two with one node id.
//   - A change ends with the old set or the new one, and with no learner left. The one exception
//     is a replacement whose newcomer fails after the silent directory was taken out.
package voters

import (
	"cmp"
	"fmt"
	"slices"
)

// An ID names a Raft server. A node that loses its disk is another server.
type ID struct {
	Node      int32  `json:"node"`
	Directory string `json:"directory"`
}

// Compare orders IDs by node id, then directory id.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Node, other.Node), cmp.Compare(id.Directory, other.Directory))
}

// A Peer is a server and where it is.
type Peer struct {
	ID
	Address string `json:"address"`
}

// A Roster is what the quorum replicates about itself beside Raft's own configuration. Its methods
// return changed copies.
type Roster struct {
	// Peers holds the probed addresses of voters and learners.
	Peers []Peer `json:"peers,omitempty"`
	// Removed lists the node ids that an operator took out, and only an operator may add again.
	Removed []int32 `json:"removed,omitempty"`
	// Intent is the change under way, so that a new leader can go on with it.
	Intent *Intent `json:"intent,omitempty"`
}

// An Intent is a change of the voter set that has been decided and is not complete.
type Intent struct {
	Peer
	Remove bool `json:"remove,omitempty"`
	// Replaces is the directory id of the voter whose place the server takes, if any.
	Replaces string `json:"replaces,omitempty"`
}

// String says what is being done.
func (i Intent) String() string {
	switch {
	case i.Remove:
		return fmt.Sprintf("removing voter %d", i.Node)
	case i.Replaces != "":
		return fmt.Sprintf("replacing the lost directory of voter %d", i.Node)
	}
	return fmt.Sprintf("adding voter %d", i.Node)
}

// Address returns the stored address of a server, or "".
func (r Roster) Address(id ID) string {
	for _, p := range r.Peers {
		if p.ID == id {
			return p.Address
		}
	}
	return ""
}

// WithAddress stores where a server is.
func (r Roster) WithAddress(peer Peer) Roster {
	r.Peers = append(without(r.Peers, func(p Peer) bool { return p.ID == peer.ID }), peer)
	return r
}

// Begin records an intent.
func (r Roster) Begin(intent Intent) Roster {
	if !intent.Remove {
		r = r.WithAddress(intent.Peer)
	}
	r.Intent = &intent
	return r
}

// End clears the intent, whether it was carried out or not, given the voters that there are now.
func (r Roster) End(voters []ID) Roster {
	intent := r.Intent
	r.Intent = nil
	r.Peers = without(r.Peers, func(p Peer) bool { return !slices.Contains(voters, p.ID) })
	if _, votes := withNode(voters, intent.Node); votes {
		r.Removed = without(r.Removed, func(node int32) bool { return node == intent.Node })
	} else if intent.Remove && !slices.Contains(r.Removed, intent.Node) {
		r.Removed = append(slices.Clone(r.Removed), intent.Node)
	}
	return r
}

func without[T any](list []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), drop)
}

func withNode(ids []ID, node int32) (ID, bool) {
	if i := slices.IndexFunc(ids, func(id ID) bool { return id.Node == node }); i >= 0 {
		return ids[i], true
	}
	return ID{}, false
}
