package client

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A cluster is a log of changes, and nodes with real feeds that have each applied a part of it.
type cluster struct {
	log   []*pb.Change
	nodes []*feed.Feed
}

// contents describes what the filter chooses of the state at a revision, without using the filter's code.
func (c *cluster) contents(revision uint64, group, prefix string) []string {
	return contents(c.stateAt(revision), group, prefix)
}

func (c *cluster) stateAt(revision uint64) *membership.State {
	state := membership.NewState()
	for _, change := range c.log[:revision] {
		state.Apply(change)
	}
	return state
}

func contents(state *membership.State, group, prefix string) (lines []string) {
	for m := range state.Members(group, "") {
		lines = append(lines, fmt.Sprint(m.Id, m.Group, m.Epoch))
		for it := range state.ItemsOf(m.Id, prefix, "") {
			lines = append(lines, fmt.Sprint(it.Key, len(it.Value)))
		}
	}
	for role := range state.Roles(prefix, "") {
		lines = append(lines, fmt.Sprint(role.Name, role.Token))
	}
	return lines
}

func (c *cluster) change(t *rapid.T) {
	id := rapid.SampledFrom([]string{"a1", "a2", "b1"}).Draw(t, "member")
	group, change := id[:1], &pb.Change{Revision: uint64(len(c.log) + 1)}
	key := rapid.SampledFrom([]string{"x/1", "x/2", "x/3", "y/1", "y/2"})
	switch rapid.IntRange(0, 7).Draw(t, "kind") {
	case 0:
		change.RemovedMembers = []*pb.RemovedMember{{Id: id, Group: group}}
	case 1:
		change.Roles = []*pb.Role{{Name: key.Draw(t, "role"), Token: change.Revision, Groups: []string{"a", "b"}}}
	case 2:
		change.RemovedRoles = []string{key.Draw(t, "role")}
	default:
		change.Members = []*pb.Member{{Id: id, Group: group, Epoch: change.Revision}}
		change.Items = &pb.ItemChange{MemberId: id, Group: group, Drop: rapid.SliceOfN(key, 0, 1).Draw(t, "drop")}
		for _, k := range rapid.SliceOfN(key, 0, 3).Draw(t, "put") {
			// Large values spread a reset over several pages.
			change.Items.Put = append(change.Items.Put, &pb.Item{Key: k, Value: filler[:rapid.SampledFrom([]int{0, 1, len(filler)}).Draw(t, "size")]})
		}
	}
	c.log = append(c.log, change)
}

var filler = fmt.Sprintf("%0*d", 140<<10, 0)

func (c *cluster) catchUp(node *feed.Feed) {
	node.Write(func(state *membership.State, publish func(*pb.Change)) {
		for _, change := range c.log[state.Revision():] {
			state.Apply(change)
			publish(change)
		}
	})
}

func TestAViewEqualsTheClusterAfterAnyMixOfChangesResetsAndSwitches(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		group, prefix := rapid.SampledFrom([]string{"", "a"}).Draw(t, "group"), rapid.SampledFrom([]string{"", "x/"}).Draw(t, "prefix")
		filter, _ := filterOf([]ViewOption{Group(group), Prefix(prefix)})
		history, now := feed.NewHistory("cluster", "history"), time.Unix(0, 0)
		c := &cluster{nodes: []*feed.Feed{feed.New(1, membership.NewState(), 1<<10), feed.New(2, membership.NewState(), 16<<20)}}
		anyNode := rapid.IntRange(0, len(c.nodes)-1)
		r, node, cursor := newReplica(nil), c.nodes[0], feed.Cursor{Filter: filter}
		r.consumers.Add(1)
		consumer, consumed, shown := membership.NewState(), (*membership.State)(nil), uint64(0)

		fetch := func(t *rapid.T) (more bool) {
			if node.Revision() < cursor.Needs(history) {
				return false // The node sends the reader on.
			}
			page := node.Next(cursor, history, now)
			decoded, err := page.Decoded()
			if cursor = page.Cursor; err != nil || r.apply(decoded) != nil {
				t.Fatal(err)
			}
			return page.More
		}
		check := func(t *rapid.T, who string, state *membership.State, revision uint64) {
			if got, want := contents(state, "", ""), c.contents(revision, group, prefix); !slices.Equal(got, want) {
				t.Fatalf("at revision %d %s has %q, want %q", revision, who, got, want)
			}
		}
		consume := func(t *rapid.T) {
			latest := r.latest.Load()
			for change := range latest.since(consumed) {
				consumer.Apply(change)
			}
			consumed = latest.state
			check(t, "the consumer", consumer, consumed.Revision())
		}
		t.Repeat(map[string]func(*rapid.T){
			"change":  c.change,
			"burst":   func(t *rapid.T) { c.change(t); c.change(t); c.change(t); c.catchUp(node) },
			"apply":   func(t *rapid.T) { c.catchUp(c.nodes[anyNode.Draw(t, "node")]) },
			"switch":  func(t *rapid.T) { node = c.nodes[anyNode.Draw(t, "node")] },
			"fetch":   func(t *rapid.T) { fetch(t) },
			"consume": consume,
			"install a snapshot": func(*rapid.T) {
				node.Replace(func() *membership.State { return c.stateAt(uint64(len(c.log))) })
			},
			"wait": func(*rapid.T) { now = now.Add(time.Hour); node.Sweep(now) },
			"": func(t *rapid.T) {
				state := r.latest.Load().state
				if state.Revision() < shown {
					t.Fatalf("the view went back from %d to %d", shown, state.Revision())
				}
				shown = state.Revision()
				check(t, "the view", state, shown)
			},
		})
		for c.catchUp(node); fetch(t); {
		}
		check(t, "the view in the end", r.latest.Load().state, uint64(len(c.log)))
		consume(t)
	})
}
