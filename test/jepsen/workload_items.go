//go:build linux

package jepsen

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

const (
	announcePause = 100 * time.Millisecond
	itemReadPause = 60 * time.Millisecond
	// announcerTimeout outlasts every fault, so that an announcer has one epoch.
	announcerTimeout = time.Minute

	// Ballast fills more than one page of a reset, and is too large for the log's own file.
	ballastItems, ballastBytes = 18, 16 << 10
	ballastPause               = 8 * time.Second
)

// Each announcer is a member whose items are registers. One is the Go client. The other numbers its
// writes by hand, and sends them again through other nodes.
func init() {
	workloads = append(workloads, workload{kinds: []history.Kind{history.Announce, history.Resend, history.ReadItem}, start: func(r *run) {
		r.spawn("announcer", func(p *process) { p.byStints(announce) })
		r.spawn("resender", func(p *process) { p.byStints(resend) })
		for _, n := range r.nodes {
			r.spawnAt(n, "item-reader", func(p *process, conn grpc.ClientConnInterface) {
				p.byStints(func(p *process) { readItems(p, conn) })
			})
		}
	}})
}

func announce(p *process) {
	c := p.connect()
	defer c.Close()
	m, err := p.join(c, client.Member{ID: p.name, Group: "items", SessionTimeout: announcerTimeout})
	if err != nil {
		return
	}
	defer p.retire(m.Leave)
	ballastAt := p.Now()
	p.every(announcePause, func() {
		items := []client.Item{{Key: p.key(p.name), Value: p.value()}}
		if p.Now() >= ballastAt {
			ballastAt += ballastPause * p.pace
			for i := range ballastItems {
				items = append(items, client.Item{Key: fmt.Sprint("ballast/", i), Value: (p.value() + strings.Repeat(".", ballastBytes))[:ballastBytes]})
			}
		}
		_, _ = p.do(history.Op{Kind: history.Announce, Member: p.name, Key: items[0].Key, Value: items[0].Value}, func(ctx context.Context, op *history.Op) error {
			err := m.Update(ctx, items, nil)
			if err == nil {
				op.Revision = m.Revision()
			}
			return err
		})
	})
}

func resend(p *process) {
	var nodes []pb.MembersClient
	for _, n := range p.nodes {
		conn := p.dial(n)
		defer conn.Close()
		nodes = append(nodes, pb.NewMembersClient(conn))
	}
	s := &session{process: p, id: p.name, group: "items", incarnation: rand.Text(), timeout: announcerTimeout}
	defer p.retire(s.leave)
	var sequence uint64
	p.every(announcePause, func() {
		if s.members = pick(p.dice, nodes...); s.Epoch == 0 {
			_ = s.register()
			return
		}
		if sequence++; sequence%10 == 0 {
			_ = s.beat()
		}
		op := history.Op{Kind: history.Announce, Member: p.name, Key: p.key(p.name), Value: p.value()}
		request := &pb.AnnounceRequest{Id: s.id, Epoch: s.Epoch, Incarnation: s.incarnation, Sequence: sequence, Put: []*pb.Item{{Key: op.Key, Value: op.Value}}}
		send := func(ctx context.Context, op *history.Op) error {
			answer, err := pick(p.dice, nodes...).Announce(ctx, request)
			op.Revision = answer.GetRevision()
			return err
		}
		_, err := p.do(op, func(ctx context.Context, op *history.Op) error {
			// The first attempt is sometimes given up at once, and races with the second.
			brief, cancel := context.WithTimeout(ctx, pick(p.dice, time.Millisecond, callTimeout/2, callTimeout/2))
			defer cancel()
			first := send(brief, op)
			if first == nil || send(ctx, op) == nil {
				return nil
			}
			return errUnsure
		})
		if op.Kind = history.Resend; err == nil && p.oneIn(4) {
			_, _ = p.do(op, send)
		}
	})
}

func readItems(p *process, conn grpc.ClientConnInterface) {
	p.every(itemReadPause, func() {
		member := pick(p.dice, "announcer", "resender")
		_, _ = p.do(history.Op{Kind: history.ReadItem, Member: member, Key: p.key(member)}, func(ctx context.Context, op *history.Op) error {
			list, err := pb.NewClusterClient(conn).ListItems(ctx, &pb.ListItemsRequest{Key: op.Key})
			for _, it := range list.GetItems() {
				op.Value += it.Value
			}
			op.Revision = list.GetRevision()
			return cmp.Or(err, p.work.Err()) // After the stint, the member may have left.
		})
	})
}
