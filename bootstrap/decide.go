package bootstrap

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/rollcall/rollcall/voters"
)

// A Greeting is what a node says of itself.
type Greeting struct {
	voters.Peer
	// ClusterID is empty while the node's directory is. The fields up to HasLeader go with it.
	ClusterID, HistoryID string
	// HistoryRank is 0 for the history that began at founding, and higher for each later one.
	HistoryRank uint64
	// Founders is known only to the founders themselves.
	Founders  []voters.ID
	Voters    []voters.Peer
	HasLeader bool

	// List is the voter list with which an empty node would found, or "" if it never will.
	List string
	// Listening means that it has only just started, and an old cluster may yet call for it.
	Listening bool
}

// An Answer is the outcome of greeting one address.
type Answer struct {
	Asked Node
	Greeting
	// Failure says why there is no Greeting.
	Failure string
}

// A Newcomer is a node with an empty directory.
type Newcomer struct {
	ID              voters.ID
	Voters, Servers []Node
	// ClusterID, if set, is the only cluster that it may join.
	ClusterID string
	// Listening means that it has only just started.
	Listening bool
	// CalledFrom is the address of a voter that has called for this node id in another directory.
	CalledFrom string
}

// An Action is what a newcomer does.
type Action int

// The actions.
const (
	Wait Action = iota
	Found
	Join
	Stop
)

// A Decision is an action and what it needs.
type Decision struct {
	Action Action
	// Cluster has the cluster's ids and voters for Found and Join, and Founders for Found.
	Cluster Greeting
	// Reason says what is awaited, or why the node stops. It is empty for a wait of a moment.
	Reason string
}

// Lone reports whether the node would found a cluster by itself.
func (n Newcomer) Lone() bool {
	return n.ClusterID == "" && len(n.Servers) == 0 &&
		(len(n.Voters) == 0 || len(n.Voters) == 1 && n.Voters[0].ID == n.ID.Node)
}

// List returns the founding set in a form that is equal for equal sets, or "" if the node must
// not found a cluster with others.
func (n Newcomer) List() string {
	if n.ClusterID != "" || len(n.Servers) > 0 || n.CalledFrom != "" {
		return ""
	}
	var entries []string
	for _, v := range n.Voters {
		entries = append(entries, strings.ToLower(v.String()))
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}

// Targets returns whom to greet.
func (n Newcomer) Targets() []Node {
	if n.Lone() {
		return nil
	}
	targets := slices.Concat(n.Voters, n.Servers)
	if n.CalledFrom != "" && indexOfAddress(targets, n.CalledFrom) < 0 {
		targets = append(targets, Node{ID: UnknownID, Address: n.CalledFrom})
	}
	return targets
}

// Decide takes the answers of the targets in this round and in the one before.
//
// It founds only when both rounds found every voter empty in the same directory. No directory ever
// becomes empty again, so there was then a moment at which all were empty together, and no other
// founding among them can have a majority as well.
func (n Newcomer) Decide(answers, before []Answer) Decision {
	if n.Lone() {
		return n.decideAlone()
	}
	if decision, ok := n.decideToJoin(answers); ok {
		return decision
	}
	if n.List() == "" {
		return n.awaitCluster(answers)
	}
	if !slices.ContainsFunc(n.Voters, func(v Node) bool { return v.ID == n.ID.Node }) {
		return stop("node %d is not in --voters: add it to that list on every founder, or join with --bootstrap-servers", n.ID.Node)
	}
	if len(n.Voters) > voters.Max {
		return stop("--voters lists %d nodes, and the limit is %d: start the others with --bootstrap-servers, as observers", len(n.Voters), voters.Max)
	}
	founders, missing := n.founders(answers)
	if len(missing) > 0 {
		return wait("founding needs every voter: %s", strings.Join(missing, "; "))
	}
	if earlier, _ := n.founders(before); len(founders) < len(n.Voters) || !slices.Equal(founders, earlier) {
		return Decision{}
	}
	return found(founders)
}

func (n Newcomer) decideAlone() Decision {
	switch {
	case n.CalledFrom != "":
		return stop("the data directory is empty, but a cluster is calling for node %d from %s, so it founds no other: "+
			"to rejoin, start it with --bootstrap-servers %[2]s --voter", n.ID.Node, n.CalledFrom)
	case n.Listening:
		return Decision{}
	}
	return found([]voters.Peer{{ID: n.ID}})
}

// decideToJoin decides if any answer came from a cluster that the node may join.
func (n Newcomer) decideToJoin(answers []Answer) (Decision, bool) {
	var members []Answer
	for _, a := range answers {
		if a.ClusterID != "" && !a.stranger() && (n.ClusterID == "" || a.ClusterID == n.ClusterID) {
			members = append(members, a)
		}
	}
	if len(members) == 0 {
		return Decision{}, false
	}
	latest := members[0]
	for _, a := range members {
		if a.ClusterID != latest.ClusterID {
			return wait("%s belongs to cluster %s, but %s to cluster %s: correct the list, or choose with --cluster-id",
				latest.Asked.Address, latest.ClusterID, a.Asked.Address, a.ClusterID), true
		}
		if a.HistoryRank > latest.HistoryRank {
			latest = a
		}
	}
	members = slices.DeleteFunc(members, func(a Answer) bool { return a.HistoryID != latest.HistoryID })
	for _, a := range members {
		if slices.Contains(a.Founders, n.ID) {
			return Decision{Action: Found, Cluster: a.Greeting}, true
		}
	}
	// A cluster without a leader may be the remains of one, so only a voter of it binds itself.
	for _, a := range members {
		if a.HasLeader || slices.ContainsFunc(a.Voters, func(p voters.Peer) bool { return p.ID == n.ID }) {
			a.Founders = nil
			return Decision{Action: Join, Cluster: a.Greeting}, true
		}
	}
	return wait("%s belongs to cluster %s, which has no leader: start a majority of its voters, or run \"controller recover\" if they are lost",
		latest.Asked.Address, latest.ClusterID), true
}

// awaitCluster explains why a node that never founds has nothing to join.
func (n Newcomer) awaitCluster(answers []Answer) Decision {
	var causes []string
	foreign := 0
	for _, a := range answers {
		if a.ID == n.ID {
			continue
		}
		if a.ClusterID != "" && n.ClusterID != "" && a.ClusterID != n.ClusterID {
			foreign++
		}
		causes = append(causes, a.Asked.Address+" "+a.standing())
	}
	switch {
	case len(causes) == 0:
		return wait("no other node is known: name one with --bootstrap-servers")
	case foreign == len(causes):
		return stop("--cluster-id is %s, but %s: correct the id or the addresses", n.ClusterID, strings.Join(causes, "; "))
	}
	return wait("looking for the cluster: %s", strings.Join(causes, "; "))
}

// founders returns the listed voters that are ready to found, and what is wrong with the others.
func (n Newcomer) founders(answers []Answer) (ready []voters.Peer, missing []string) {
	for _, v := range n.Voters {
		i := slices.IndexFunc(answers, func(a Answer) bool { return a.Asked == v })
		if i < 0 {
			continue
		}
		var problem string
		switch a := answers[i]; {
		case a.Failure != "" || a.stranger():
			problem = a.standing()
		case a.Node == n.ID.Node && a.ID != n.ID:
			problem = "is another process with this node's id"
		case a.List == "":
			problem = "is set to join a cluster, not to found one"
		case a.List != n.List():
			problem = fmt.Sprintf("has other --voters, %q", a.List)
		case !a.Listening:
			ready = append(ready, a.Peer)
		}
		if problem != "" {
			missing = append(missing, fmt.Sprintf("voter %d at %s %s", v.ID, v.Address, problem))
		}
	}
	return ready, missing
}

// stranger reports whether another node answered than the one that the list puts there.
func (a Answer) stranger() bool { return a.Failure == "" && a.Asked.ID >= 0 && a.Node != a.Asked.ID }

func (a Answer) standing() string {
	switch {
	case a.Failure != "":
		return "cannot be reached (" + a.Failure + ")"
	case a.stranger():
		return fmt.Sprintf("answers as node %d", a.Node)
	case a.ClusterID == "":
		return "has no cluster yet"
	}
	return "belongs to cluster " + a.ClusterID
}

// found derives the cluster's ids from the founders' random directory ids, so that founders who saw
// the same directories agree with no further message.
func found(founders []voters.Peer) Decision {
	cluster := Greeting{Voters: founders}
	for _, f := range founders {
		cluster.Founders = append(cluster.Founders, f.ID)
	}
	slices.SortFunc(cluster.Founders, voters.ID.Compare)
	hash := sha256.New()
	for _, id := range cluster.Founders {
		fmt.Fprintf(hash, "%d/%s,", id.Node, id.Directory)
	}
	sum := hash.Sum(nil)
	cluster.ClusterID, cluster.HistoryID = hex.EncodeToString(sum[:12]), hex.EncodeToString(sum[12:20])
	return Decision{Action: Found, Cluster: cluster}
}

func wait(format string, args ...any) Decision {
	return Decision{Action: Wait, Reason: fmt.Sprintf(format, args...)}
}

func stop(format string, args ...any) Decision {
	return Decision{Action: Stop, Reason: fmt.Sprintf(format, args...)}
}
