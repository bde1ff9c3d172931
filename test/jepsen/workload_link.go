//go:build linux

package jepsen

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

const (
	linkName = "tested"
	// The second cluster has a fault about every linkFaultPause. The longest cut makes the link stale.
	linkFaultPause = 2 * time.Second
	maxLinkCut     = 5 * time.Second
	mirrorReader   = "mirror-reader"
)

// A second cluster of three mirrors the first. While that has its faults, the second has its leader
// killed and its link cut. A reader of the mirror must always show a state that the first cluster
// had, and get each change once; at the end, the mirror on every node must equal the first cluster.
func init() {
	workloads = append(workloads, workload{start: func(r *run) {
		if r.second != nil {
			r.spawn("linker", link)
		}
	}})
}

// planSecond plans the second cluster, on the first one's network.
func (r *run) planSecond(t *testing.T, proxied *harness.Network, hosts *namespaces) {
	second := &cluster{t: t}
	harness.Plan(t, harness.Options{Name: "mirror", Network: proxied, Prepare: func(planned *harness.Node) {
		if hosts != nil {
			hosts.house(planned)
		}
		second.nodes = append(second.nodes, newNode(t, planned))
	}})
	second.voters, r.second = second.nodes, second
}

func link(p *process) {
	second := p.second
	p.reviveIn(second)
	err := p.await(func() error {
		_, err := ask(pb.NewAdminClient(second.nodes[0].direct).SetLink, &pb.SetLinkRequest{Name: linkName, Upstream: p.addresses(), CheckpointInterval: durationpb.New(time.Second)})
		return err
	})
	if err != nil {
		p.trouble("the link could not be set: %v", err)
		return
	}
	ctx, stop := context.WithCancel(p.ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	reading.Go(func() { p.readMirror(ctx) })

	kills, cuts := 0, 0
	p.every(linkFaultPause, func() {
		if kills <= cuts {
			if kill(second.leaderFirst(p.dice)[0]) {
				kills++
			}
			sleep.For(p.work, p.between(0, time.Second))
			p.reviveIn(second)
			return
		}
		_, lift := p.network.impose(between(names(second.nodes...), names(p.nodes...), pick(p.dice, drop, reset)))
		defer lift()
		cuts++
		sleep.For(p.work, p.between(minHold, maxLinkCut))
	})
	for _, n := range second.nodes {
		if err := p.await(func() error { return p.mirrorIsEqual(n) }); err != nil && p.ctx.Err() == nil {
			p.trouble("after %d kills and %d cuts, %v", kills, cuts, err)
		}
	}
	p.t.Logf("the mirror's leader was killed %d times, and the link cut %d times", kills, cuts)
}

// readMirror notes what it holds under the first cluster's revisions, for the check of views.
func (p *process) readMirror(ctx context.Context) {
	c, err := client.New(p.second.addresses())
	if err != nil {
		panic(err) // The addresses are well formed.
	}
	defer c.Close()
	record, upstream, noteAt := model.New(), uint64(0), time.Duration(0)
	err = c.Follow(ctx, &pb.Filter{Link: linkName}, "", func(page *pb.FetchResponse) error {
		if page.Reset_ {
			record = model.New()
		}
		for _, change := range page.Changes {
			chunk := page.Reset_ || change.Revision == record.Revision
			if !chunk && change.UpstreamRevision <= upstream {
				return fmt.Errorf("it got the upstream's change %d after %d", change.UpstreamRevision, upstream)
			}
			record.Apply(change)
			upstream = change.UpstreamRevision
		}
		if now := p.Now(); !page.Partial && now >= noteAt {
			look := history.View{Reader: mirrorReader, Revision: upstream, Digest: record.Digest("")}
			p.Edit(func(h *history.History) { h.Views = append(h.Views, look) })
			noteAt = now + viewLookPause*p.pace
		}
		return nil
	})
	if ctx.Err() == nil {
		p.trouble("the reader of the mirror gave up: %v", err)
	}
}

func (p *process) mirrorIsEqual(n *node) error {
	upstream, upstreamErr := readWhole(p.nodes[0], "")
	mirror, err := readWhole(n, linkName)
	if err = errors.Join(upstreamErr, err); err == nil && mirror.Digest("") != upstream.Digest("") {
		err = fmt.Errorf("the mirror on %s differs from the upstream at revision %d", n.Name, upstream.Revision)
	}
	return err
}

func readWhole(n *node, link string) (*model.Record, error) {
	record := model.New()
	for request := (&pb.PollRequest{Link: link}); ; {
		page, err := ask(n.reads().Poll, request)
		if err != nil {
			return nil, err
		}
		if page.Reset_ {
			record = model.New()
		}
		for _, change := range page.Changes {
			record.Apply(change)
		}
		if request.Cursor = page.Cursor; !page.Partial {
			return record, nil
		}
	}
}
