//go:build linux

package jepsen

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

const (
	refetchPause    = 20 * time.Millisecond
	viewLookPause   = 150 * time.Millisecond
	leaderLookPause = 100 * time.Millisecond
)

var wholeFeed = &pb.Filter{Kinds: []pb.ChangeKind{client.KindMembers, client.KindItems, client.KindRoles, client.KindHeartbeats, client.KindEvents}}

// Every node has a witness, which fetches from it alone and is never cut off. The Go client follows
// the feed and keeps views, on whichever nodes it turns to.
func init() {
	workloads = append(workloads, workload{start: func(r *run) {
		for _, n := range r.nodes {
			r.tasks.Go(func() { r.witness(n) })
			r.spawnAt(n, "leader-reader", readLeaders)
		}
		r.spawn("follower", follow)
		r.spawn("viewer", func(p *process) { p.view("") })
		r.spawn("group-viewer", func(p *process) { p.view(churnGroup) })
	}})
}

func (r *run) witness(n *node) {
	record, cursor := r.Reader(fmt.Sprint("witness-", n.ID)), ""
	for sleep.For(r.ctx, refetchPause) {
		stream, err := n.reads().Fetch(r.ctx, &pb.FetchRequest{Cursor: cursor, Filter: wholeFeed})
		for err == nil {
			var page *pb.FetchResponse
			if page, err = stream.Recv(); err == nil {
				record(page)
				cursor = page.Cursor
			}
		}
	}
}

func follow(p *process) {
	c := p.connect()
	defer c.Close()
	record := p.Reader(p.name)
	err := c.Follow(p.work, wholeFeed, "", func(page *pb.FetchResponse) error {
		record(page)
		return nil
	})
	if p.work.Err() == nil {
		p.trouble("the follower gave up: %v", err)
	}
}

// view looks at a view, and at what a consumer makes of the view's changes.
func (p *process) view(group string) {
	c := p.connect()
	defer c.Close()
	v, err := c.View(p.work, client.Group(group))
	if err != nil {
		return
	}
	note := func(reader string, record *model.Record) {
		look := history.View{Reader: reader, Group: group, Revision: record.Revision, Digest: record.Digest(group)}
		p.Edit(func(h *history.History) { h.Views = append(h.Views, look) })
	}
	var consuming sync.WaitGroup
	defer consuming.Wait()
	consuming.Go(func() {
		// A difference comes as several changes of one revision, so a revision is whole when the next begins.
		record, noteAt := model.New(), time.Duration(0)
		for change := range v.Changes(p.work) {
			if now := p.Now(); change.Revision != record.Revision && record.Revision > 0 && (now >= noteAt || change.Revision < record.Revision) {
				note(p.name+"'s consumer", record)
				noteAt = now + viewLookPause*p.pace
			}
			record.Apply(change)
		}
	})
	p.every(viewLookPause, func() { note(p.name, recordOf(v.State())) })
	if err := v.Err(); err != nil {
		p.trouble("%s stopped following: %v", p.name, err)
	}
}

// era counts the new histories so far.
func (r *run) era() (count int) {
	r.Edit(func(h *history.History) { count = len(h.Breaks) })
	return count
}

func readLeaders(p *process, conn grpc.ClientConnInterface) {
	var last history.Leader
	p.every(leaderLookPause, func() {
		ctx, cancel := context.WithTimeout(p.work, callTimeout)
		defer cancel()
		era := p.era()
		answer, err := pb.NewClusterClient(conn).GetLeader(ctx, &pb.GetLeaderRequest{})
		if word := (history.Leader{Node: p.node, Leader: answer.GetLeaderId(), Cluster: answer.GetClusterId(), Term: answer.GetTerm(), Era: era}); err == nil && word != last && p.era() == era {
			last = word
			p.Edit(func(h *history.History) { h.Leaders = append(h.Leaders, word) })
		}
	})
}
