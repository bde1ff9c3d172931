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
	// churnGroup holds the members that come and go.
	churnGroup = "churn"

	leaseLookPause = 25 * time.Millisecond
	rollReadPause  = 100 * time.Millisecond
	maxStay        = 2 * time.Second
	rivalTimeout   = time.Second
	rivals         = 2
)

// Members of the Go client. Steady ones only beat, and must survive whatever befalls the controllers.
// Rivals want the same id, and leave, crash, are cut off or are evicted.
func init() {
	workloads = append(workloads, workload{kinds: []history.Kind{history.ReadRoll, history.Command}, start: func(r *run) {
		for _, timeout := range []time.Duration{2 * time.Second, 5 * time.Second} {
			r.spawn(fmt.Sprint("steady-", timeout), func(p *process) {
				c := p.connect()
				defer c.Close()
				if m, err := p.join(c, client.Member{ID: p.name, Group: "steady", SessionTimeout: timeout}); err == nil {
					p.watchLease(p.work, m, stays)
				}
			})
		}
		for i := range rivals {
			r.spawn(fmt.Sprint("rival-", i+1), func(p *process) { p.every(registerPause, p.contend) })
		}
		for _, n := range r.nodes {
			r.spawnAt(n, "roll-reader", readRolls)
		}
	}})
}

// join waits for as long as the work lasts.
func (p *process) join(c *client.Client, member client.Member) (m *client.Membership, err error) {
	_, err = p.Do(history.Op{Process: p.name, Kind: history.Register, Member: member.ID}, func(op *history.Op) error {
		if m, err = c.Join(p.work, member); err == nil {
			op.Epoch = m.Epoch()
		}
		return err
	})
	return m, err
}

// A fate is how a member's time ends.
type fate string

const (
	stays   fate = "stay"
	leaves  fate = "leave"
	crashes fate = "crash"
	muted   fate = "mute"
	evicted fate = "evict"
)

// watchLease records what the member believes of its lease, until the context ends.
func (p *process) watchLease(ctx context.Context, m *client.Membership, f fate) {
	var lease history.Lease
	var update func(history.Lease)
	for looking := true; looking; looking = sleep.For(ctx, leaseLookPause) {
		epoch, now, end := m.Epoch(), p.Now(), p.At(m.LeaseEnd())
		if end <= now || m.Epoch() != epoch {
			continue
		}
		if epoch != lease.Epoch {
			lease = history.Lease{Span: history.Span{From: now}, Member: m.ID(), Epoch: epoch, Timeout: m.SessionTimeout(), Steady: f == stays}
			update = p.Lease(lease)
		}
		// A member that may leave has only shown that it held the lease until now.
		if lease.Until = max(lease.Until, end); f == leaves {
			lease.Until = now
		}
		update(lease)
	}
}

// contend is one process's life as the holder of the contested id.
func (p *process) contend() {
	c := p.connect()
	defer c.Close()
	m, err := p.join(c, client.Member{ID: "contested", Address: p.name + ":1", Group: churnGroup, SessionTimeout: rivalTimeout})
	if err != nil {
		return
	}
	f := pick(p.dice, leaves, crashes, muted, evicted)
	ctx, stop := context.WithCancel(p.work)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() { p.watchLease(ctx, m, f) })
	p.command("announce", func(ctx context.Context) error {
		return m.Announce(ctx, client.Item{Key: "contested/" + pick(p.dice, "a", "b"), Value: "served"})
	})
	sleep.For(ctx, p.between(0, maxStay))
	switch f {
	case leaves:
		p.command("leave", m.Leave)
	case muted:
		p.mute(p.between(0, 2*rivalTimeout))
		sleep.For(ctx, rivalTimeout/2)
	case evicted:
		p.command("evict", func(ctx context.Context) error {
			_, err := pb.NewAdminClient(c.Conn()).EvictMember(ctx, &pb.EvictMemberRequest{Id: m.ID(), Epoch: m.Epoch()})
			return err
		})
		sleep.For(ctx, rivalTimeout/2)
	}
}

// command records a write that is judged only by its effects.
func (p *process) command(name string, call func(context.Context) error) {
	_, _ = p.do(history.Op{Kind: history.Command, Key: name}, func(ctx context.Context, _ *history.Op) error { return call(ctx) })
}

func readRolls(p *process, conn grpc.ClientConnInterface) {
	p.every(rollReadPause, func() {
		_, _ = p.do(history.Op{Kind: history.ReadRoll, Key: churnGroup}, func(ctx context.Context, op *history.Op) error {
			list, err := pb.NewClusterClient(conn).ListMembers(ctx, &pb.ListMembersRequest{Group: op.Key})
			record := model.New()
			record.Apply(&pb.Change{Members: list.GetMembers()})
			op.Value, op.Revision = record.Roll(op.Key), list.GetRevision()
			return err
		})
	})
}
