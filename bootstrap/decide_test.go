package bootstrap

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/voters"
)

var three = []Node{{1, "a:1"}, {2, "b:1"}, {3, "c:1"}}

func founder(node int32) Newcomer {
	return Newcomer{ID: voters.ID{Node: node, Directory: "d"}, Voters: three}
}

func empty(v Node) Answer {
	return Answer{Asked: v, Greeting: Greeting{Peer: voters.Peer{ID: founder(v.ID).ID, Address: v.Address}, List: founder(v.ID).List()}}
}

// round has all three voters answer empty, and then changes the second answer and the third.
func round(changes ...func(*Answer)) []Answer {
	answers := []Answer{empty(three[0]), empty(three[1]), empty(three[2])}
	for i, change := range changes {
		change(&answers[i+1])
	}
	return answers
}

func member(cluster string, hasLeader bool) func(*Answer) {
	return func(a *Answer) { a.ClusterID, a.HistoryID, a.HasLeader, a.List = cluster, "h", hasLeader, "" }
}

func down(a *Answer) { *a = Answer{Asked: a.Asked, Failure: "connection refused"} }

func TestFoundersAgreeWhateverTheOrderOfTheirLists(t *testing.T) {
	other := founder(2)
	other.Voters = []Node{three[2], three[0], three[1]}
	a, b := founder(1).Decide(round(), round()), other.Decide(round(), round())
	if a.Action != Found || b.Action != Found || a.Cluster.ClusterID != b.Cluster.ClusterID || a.Cluster.HistoryID != b.Cluster.HistoryID ||
		!slices.Equal(a.Cluster.Founders, b.Cluster.Founders) || len(a.Cluster.Founders) != 3 {
		t.Fatalf("got %+v and %+v", a, b)
	}
	wiped := round(func(a *Answer) { a.Directory = "other" })
	if c := founder(1).Decide(wiped, wiped); c.Action != Found || c.Cluster.ClusterID == a.Cluster.ClusterID {
		t.Fatalf("other directories gave %+v", c)
	}
	for _, before := range [][]Answer{nil, wiped} {
		if d := founder(1).Decide(round(), before); d.Action != Wait {
			t.Errorf("one round alone gave %+v", d)
		}
	}
}

func TestDecisions(t *testing.T) {
	self := founder(1).ID
	pinned := Newcomer{ID: self, Voters: three, ClusterID: "x"}
	var ten []Node
	for i := range int32(10) {
		ten = append(ten, Node{i, fmt.Sprint("h:", i+1)})
	}
	for name, c := range map[string]struct {
		newcomer Newcomer
		answers  []Answer
		action   Action
		says     string
	}{
		"alone":                   {Newcomer{ID: self}, nil, Found, ""},
		"alone in its list":       {Newcomer{ID: self, Voters: three[:1]}, nil, Found, ""},
		"alone, still listening":  {Newcomer{ID: self, Listening: true}, nil, Wait, ""},
		"alone, and called":       {Newcomer{ID: self, CalledFrom: "b:1"}, nil, Stop, "--bootstrap-servers b:1 --voter"},
		"called, with others":     {Newcomer{ID: self, Voters: three, CalledFrom: "z:1"}, round(), Wait, "looking for the cluster"},
		"not in the list":         {founder(4), round(), Stop, "node 4 is not in --voters"},
		"too many":                {Newcomer{ID: self, Voters: ten}, nil, Stop, "the limit is 9"},
		"a voter is down":         {founder(1), round(down), Wait, "voter 2 at b:1 cannot be reached (connection refused)"},
		"a voter listens":         {founder(1), round(func(a *Answer) { a.Listening = true }), Wait, ""},
		"another list":            {founder(1), round(func(a *Answer) { a.List = "2@b:1" }), Wait, `other --voters, "2@b:1"`},
		"a voter only joins":      {founder(1), round(func(a *Answer) { a.List = "" }), Wait, "set to join"},
		"another node answers":    {founder(1), round(func(a *Answer) { a.Node = 7 }), Wait, "answers as node 7"},
		"its id is taken":         {founder(2), round(func(a *Answer) { a.Directory = "e" }), Wait, "another process with this node's id"},
		"a reused address":        {founder(1), round(func(a *Answer) { member("x", true)(a); a.Node = 7 }), Wait, "answers as node 7"},
		"wiped":                   {founder(1), round(member("x", true), down), Join, ""},
		"wiped, with no leader":   {founder(1), round(member("x", false)), Wait, "has no leader"},
		"a voter, with no leader": {founder(1), round(func(a *Answer) { member("x", false)(a); a.Voters = []voters.Peer{{ID: self}} }), Join, ""},
		"a late founder":          {founder(1), round(func(a *Answer) { member("x", false)(a); a.Founders = []voters.ID{self} }), Found, ""},
		"two clusters":            {founder(1), round(member("x", true), member("y", true)), Wait, "choose with --cluster-id"},
		"an earlier history leads": {founder(1), round(member("x", true),
			func(a *Answer) { member("x", false)(a); a.HistoryID, a.HistoryRank = "later", 5 }), Wait, "c:1 belongs to cluster x"},
		"pinned, all empty":       {pinned, round(), Wait, "has no cluster yet"},
		"pinned, one fits":        {pinned, round(member("y", true), member("x", true)), Join, ""},
		"pinned, none fits":       {pinned, round(member("y", true), member("y", true)), Stop, "--cluster-id is x, but b:1 belongs to cluster y"},
		"pinned, one may yet fit": {pinned, round(member("y", true), down), Wait, "belongs to cluster y"},
		"pinned, alone":           {Newcomer{ID: self, ClusterID: "x"}, nil, Wait, "name one with --bootstrap-servers"},
		"servers, all empty":      {Newcomer{ID: self, Voters: three, Servers: []Node{{-2, "b:1"}}}, round(), Wait, "has no cluster yet"},
	} {
		d := c.newcomer.Decide(c.answers, c.answers)
		if d.Action != c.action || !strings.Contains(d.Reason, c.says) || c.says == "" && d.Reason != "" {
			t.Errorf("%s: got %+v, want action %d with %q", name, d, c.action, c.says)
		}
		if d.Action == Join && (d.Cluster.ClusterID != "x" || d.Cluster.Founders != nil) {
			t.Errorf("%s: joined %+v", name, d.Cluster)
		}
	}
}

// Three nodes greet each other one message at a time, while the third may lose its disk, and with
// it the way to the first.
func TestAtMostOneFoundingGetsAMajority(t *testing.T) {
	type node struct {
		Newcomer
		cluster         Greeting
		answers, before []Answer
	}
	rapid.Check(t, func(t *rapid.T) {
		nodes := []*node{{Newcomer: founder(1)}, {Newcomer: founder(2)}, {Newcomer: founder(3)}}
		// peak is the most running nodes that each cluster has had at one time.
		peak := map[string]int{}
		advance := func(n *node) {
			if n.cluster.ClusterID != "" {
				return
			}
			if i := len(n.answers); i < len(three) {
				g := nodes[i].cluster
				g.Peer, g.List = voters.Peer{ID: nodes[i].ID}, nodes[i].List()
				n.answers = append(n.answers, Answer{Asked: three[i], Greeting: g})
				if i == 0 && n.ID.Directory == "new" {
					down(&n.answers[0])
				}
				return
			}
			if d := n.Decide(n.answers, n.before); d.Action == Found {
				n.cluster = d.Cluster
				others := slices.DeleteFunc(slices.Clone(nodes), func(o *node) bool { return o.cluster.ClusterID != d.Cluster.ClusterID })
				peak[d.Cluster.ClusterID] = max(peak[d.Cluster.ClusterID], len(others))
			}
			n.answers, n.before = nil, n.answers
		}
		bursts := rapid.SliceOfN(rapid.IntRange(0, 3*8-1), 10, 30).Draw(t, "bursts")
		wipeAt := rapid.IntRange(0, len(bursts)).Draw(t, "wipe at")
		for i, burst := range bursts {
			if i == wipeAt {
				nodes[2] = &node{Newcomer: Newcomer{ID: voters.ID{Node: 3, Directory: "new"}, Voters: three}}
			}
			for range burst/3 + 1 {
				advance(nodes[burst%3])
			}
		}
		for range 4 * 8 {
			for _, n := range nodes {
				advance(n)
			}
		}
		majorities := 0
		for _, count := range peak {
			majorities += count / 2
		}
		if majorities > 1 || wipeAt == len(bursts) && (len(peak) != 1 || peak[nodes[0].cluster.ClusterID] != 3) {
			t.Fatalf("nodes by cluster: %v", peak)
		}
	})
}
