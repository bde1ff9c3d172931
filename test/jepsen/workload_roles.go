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
)

const (
	candidates       = 3
	candidateTimeout = 1500 * time.Millisecond
	// A primary uses its resource every usePause, and stores data every dataPause.
	usePause, dataPause = 10 * time.Millisecond, 200 * time.Millisecond
	mutePause           = 3 * time.Second
	handoverPause       = 1500 * time.Millisecond
	roleReadPause       = 100 * time.Millisecond
)

// roles are contended. The second is granted by position, so a leader's judgement takes part.
var roles = map[string][]client.LeadOption{"primary/plain": nil, "primary/judged": {client.MaxLag("offset", 1000)}}

func anyRole(d dice) string { return pick(d, "primary/plain", "primary/judged") }

// Candidates stand for each role, and are cut off now and then. A primary uses a resource that
// refuses an older token. An operator asks for handovers.
func init() {
	workloads = append(workloads, workload{kinds: []history.Kind{history.TokenWrite, history.ReadToken}, start: func(r *run) {
		resources := &fences{highest: map[string]uint64{}}
		for i := range candidates {
			r.spawn(fmt.Sprint("candidate-", i+1), func(p *process) { p.stand(resources) })
		}
		for _, n := range r.nodes {
			r.spawnAt(n, "role-reader", readRoles)
		}
		r.spawnAt(r.observer(), "operator", func(p *process, conn grpc.ClientConnInterface) {
			p.every(handoverPause, func() {
				p.command("handover", func(ctx context.Context) error {
					_, err := pb.NewAdminClient(conn).HandoverRole(ctx, &pb.HandoverRoleRequest{Role: anyRole(p.dice)})
					return err
				})
			})
		})
	}})
}

// fences are the resources that the roles guard.
type fences struct {
	mu      sync.Mutex
	highest map[string]uint64
}

func (f *fences) admit(role string, token uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.highest[role] = max(f.highest[role], token)
	return f.highest[role] == token
}

func (p *process) stand(resources *fences) {
	c := p.connect()
	m, err := p.join(c, client.Member{ID: p.name, Group: "candidates", SessionTimeout: candidateTimeout})
	var leading sync.WaitGroup
	defer leading.Wait()
	defer c.Close()
	if err != nil || m.SetPositions(map[string]int64{"offset": 1}) != nil {
		return
	}
	leading.Go(func() { p.watchLease(p.work, m, muted) })
	for role, options := range roles {
		primary := p.process(p.name + " " + role)
		leading.Go(func() {
			err := m.Lead(p.ctx, role, func(ctx context.Context, token uint64) error {
				primary.serve(ctx, m, resources, history.Tenure{Role: role, Member: m.ID(), Token: token})
				return nil
			}, options...)
			if p.work.Err() == nil {
				p.trouble("%s stopped standing for %s: %v", p.name, role, err)
			}
		})
	}
	for sleep.For(p.work, p.between(0, 2*mutePause)) {
		p.mute(p.between(0, 3*candidateTimeout/2))
	}
}

// serve acts as primary. Its tenure runs until just before the last look at the context that
// allowed it to go on.
func (p *process) serve(ctx context.Context, m *client.Membership, resources *fences, tenure history.Tenure) {
	var storing sync.WaitGroup
	defer storing.Wait()
	storing.Go(func() {
		for sleep.For(ctx, p.between(0, 2*dataPause*p.pace)) {
			p.store(ctx, m, tenure.Role, tenure.Token)
		}
	})
	held := tenure
	held.From = p.Now()
	update := p.Tenure(held)
	for using := true; using; using = sleep.For(ctx, usePause) {
		admitted, now := resources.admit(held.Role, held.Token), p.Now()
		if ctx.Err() != nil {
			break
		}
		held.Until, held.Fenced = now, held.Fenced || !admitted
		update(held)
	}
	// A primary that was paused does not know that it should have stopped.
	late := p.process(fmt.Sprint(p.name, " ", held.Token))
	p.working.Go(func() {
		if sleep.For(p.work, late.between(0, candidateTimeout)) {
			late.store(p.work, m, held.Role, held.Token)
		}
	})
}

func (p *process) store(until context.Context, m *client.Membership, role string, token uint64) {
	_, _ = p.do(history.Op{Kind: history.TokenWrite, Member: m.ID(), Key: role, Token: token, Value: p.value()}, func(ctx context.Context, op *history.Op) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(until, cancel)()
		return m.SetRoleData(ctx, role, token, op.Value)
	})
}

func readRoles(p *process, conn grpc.ClientConnInterface) {
	p.every(roleReadPause, func() {
		role := anyRole(p.dice)
		if p.oneIn(2) {
			p.readRole(conn, role)
			return
		}
		_, _ = p.do(history.Op{Kind: history.ReadToken, Key: role}, func(ctx context.Context, op *history.Op) error {
			answer, err := pb.NewClusterClient(conn).CheckToken(ctx, &pb.CheckTokenRequest{Role: role, Token: 1})
			op.Token = answer.GetToken()
			return err
		})
	})
}
