package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

// A candidate is a running Lead call, whose function returns when the test says so.
type candidate struct {
	turns  chan turn
	result <-chan error
	cancel context.CancelFunc
}

type turn struct {
	ctx    context.Context
	token  uint64
	finish chan<- error
}

// stopped waits for the turn's context to end, and lets the function return.
func (u turn) stopped(t *testing.T, cause error) {
	t.Helper()
	receive(t, u.ctx.Done())
	fails(t, context.Cause(u.ctx), cause)
	u.finish <- u.ctx.Err()
}

func lead(ctx context.Context, t *testing.T, m *client.Membership, role string, options ...client.LeadOption) *candidate {
	c := &candidate{turns: make(chan turn, 16)}
	ctx, c.cancel = context.WithCancel(ctx)
	c.result = inBackground(func() error {
		return m.Lead(ctx, role, func(ctx context.Context, token uint64) error {
			finish := make(chan error, 1)
			c.turns <- turn{ctx, token, finish}
			select {
			case err := <-finish:
				return err
			case <-t.Context().Done():
				return nil
			}
		}, options...)
	})
	return c
}

// standBy returns when the member is a candidate.
func standBy(ctx context.Context, t *testing.T, c *client.Client, id string, options ...client.LeadOption) *candidate {
	standby := lead(ctx, t, must(c.Join(ctx, client.Member{ID: id, SessionTimeout: time.Minute}))(t), "job", options...)
	eventually(t, id+" stood", func() bool {
		return len(must(reads(c).ListRoles(ctx, &pb.ListRolesRequest{Member: id}))(t).Roles) == 1
	})
	return standby
}

func TestWhenTheFunctionReturnsLeadResignsAndTheBestStandbyRuns(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	a := lead(ctx, t, m, "job")
	first := receive(t, a.turns)
	b, best := standBy(ctx, t, c, "b"), standBy(ctx, t, c, "best", client.Priority(1))
	ok(t, c.CheckToken(ctx, "job", first.token))
	ok(t, m.SetRoleData(ctx, "job", first.token, "half done"))
	failure := errors.New("the job failed")
	first.finish <- failure
	fails(t, receive(t, a.result), failure)
	second := receive(t, best.turns)
	is(t, "the token rose", second.token > first.token, true)
	is(t, "turns of b", len(b.turns), 0)
	fails(t, c.CheckToken(ctx, "job", first.token), client.ErrStaleToken, `"best"`)
	fails(t, m.SetRoleData(ctx, "job", first.token, "too late"), client.ErrStaleToken)
	role := must(c.Role(ctx, "job"))(t)
	is(t, "the data and the candidates", fmt.Sprint(role.Data, " ", len(role.Candidates)), "half done 2")

	best.cancel()
	second.stopped(t, context.Canceled)
	fails(t, receive(t, best.result), context.Canceled)
	receive(t, b.turns)
}

func TestLeadingAgainNeverReusesAResignedToken(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	receive(t, lead(ctx, t, m, "keeps the fetch open").turns)
	var last uint64
	for range 100 {
		ok(t, m.Lead(ctx, "job", func(ctx context.Context, token uint64) error {
			is(t, "the token rose", token > last, true)
			last = token
			return c.CheckToken(ctx, "job", token)
		}))
	}
}

func TestAHandoverWaitsForTheFunctionAndKeepsTheCandidacy(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	a := lead(ctx, t, m, "job")
	first := receive(t, a.turns)
	b := standBy(ctx, t, c, "b")
	ok(t, m.Drain(ctx))
	receive(t, first.ctx.Done())
	ok(t, m.SetRoleData(ctx, "job", first.token, "a last checkpoint"))
	first.stopped(t, client.ErrHandover)
	second := receive(t, b.turns)
	ok(t, m.Undrain(ctx))
	must(admin(c).HandoverRole(ctx, &pb.HandoverRoleRequest{Role: "job"}))(t)
	second.stopped(t, client.ErrHandover)
	is(t, "the token rose", receive(t, a.turns).token > second.token, true)
}

func TestAPrimaryThatIsCutOffStopsBeforeTheNextStarts(t *testing.T) {
	ctx, cluster := start(t, shortLeases)
	host := cluster.Host()
	m := must(host.Client().Join(ctx, client.Member{ID: "a"}))(t)
	a := lead(ctx, t, m, "job")
	first := receive(t, a.turns)
	b := standBy(ctx, t, cluster.Client(), "b")
	host.CutOff()
	second := receive(t, b.turns)
	is(t, "the old primary had been stopped", first.ctx.Err(), context.Canceled)
	first.stopped(t, client.ErrLeaseEnding)

	// Beats and answers that were held up arrive now, and must not bring the old grant back.
	host.Reconnect()
	eventually(t, "a campaigned in its new epoch", func() bool { return len(must(cluster.Client().Role(ctx, "job"))(t).Candidates) == 2 })
	renewed(t, m)
	is(t, "turns of a meanwhile", len(a.turns), 0)
	second.finish <- nil
	is(t, "the token rose", receive(t, a.turns).token > second.token, true)
}

func TestAPrimaryStopsWithoutTheControllersAndRunsAgainWithThem(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(time.Minute))
	m := must(cluster.Client().Join(ctx, client.Member{ID: "a"}))(t)
	a := lead(ctx, t, m, "job", client.StopMargin(57*time.Second))
	first := receive(t, a.turns)
	cluster.Stop()
	first.stopped(t, client.ErrLeaseEnding)
	is(t, "the margin was left", m.Lease() > 0 && m.Lease() <= 57*time.Second, true)
	cluster.Resume()
	is(t, "the token", receive(t, a.turns).token, first.token)
}

func TestAControllerFailoverInterruptsNoPrimary(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	first := receive(t, lead(ctx, t, m, "job").turns)
	b := standBy(ctx, t, c, "b")
	cluster.Stop(cluster.Leader())
	renewed(t, m)
	ok(t, first.ctx.Err())
	first.finish <- nil
	receive(t, b.turns)
}

func TestACandidateThatDiedWhileWaitingIsNotGrantedTheRole(t *testing.T) {
	ctx, cluster := start(t)
	c, crashing := cluster.Client(), cluster.Client()
	first := receive(t, standBy(ctx, t, c, "a").turns)
	b := standBy(ctx, t, crashing, "b", client.Priority(1))
	last := standBy(ctx, t, c, "c")
	ok(t, crashing.Close())
	fails(t, receive(t, b.result), client.ErrClosed)
	eventually(t, "b was suspect", func() bool { return record(ctx, t, c, "b").State == suspect })
	first.finish <- nil
	receive(t, last.turns)
}

func TestALaggingReplicaWinsOnlyOnceItHasCaughtUp(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	a, b := must(c.Join(ctx, client.Member{ID: "a"}))(t), must(c.Join(ctx, client.Member{ID: "b"}))(t)
	ok(t, errors.Join(a.SetPositions(map[string]int64{"offset": 50}), b.SetPositions(map[string]int64{"offset": 50})))
	primary := lead(ctx, t, a, "shard", client.MaxLag("offset", 10))
	first, standby := receive(t, primary.turns), lead(ctx, t, b, "shard", client.MaxLag("offset", 10))
	ok(t, a.SetPositions(map[string]int64{"offset": 100}))
	first.finish <- nil
	ok(t, receive(t, primary.result))
	renewed(t, b)
	role := must(c.Role(ctx, "shard"))(t)
	is(t, "the primary and the highest position", fmt.Sprintf("%q %d", role.Primary, role.HighestPosition), `"" 100`)
	ok(t, b.SetPositions(map[string]int64{"offset": 90}))
	receive(t, standby.turns)
}

func TestLeaveWaitsForThePrimaryToStop(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	a := lead(ctx, t, m, "job")
	first := receive(t, a.turns)
	left := inBackground(func() error { return m.Leave(ctx) })
	receive(t, first.ctx.Done())
	renewed(t, m)
	ok(t, c.CheckToken(ctx, "job", first.token))
	first.stopped(t, client.ErrLeft)
	ok(t, receive(t, left))
	fails(t, receive(t, a.result), client.ErrLeft)
	fails(t, c.CheckToken(ctx, "job", first.token), client.ErrStaleToken)
}

func TestAnEvictedPrimaryPassesItsRoleOnWithoutWaitingForItsLease(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	a := standBy(ctx, t, c, "a")
	first, b := receive(t, a.turns), standBy(ctx, t, c, "b")
	must(admin(c).EvictMember(ctx, &pb.EvictMemberRequest{Id: "a"}))(t)
	receive(t, first.ctx.Done())
	time.Sleep(500 * time.Millisecond) // A beat is refused meanwhile.
	first.finish <- nil
	fails(t, receive(t, a.result), client.ErrEvicted)
	receive(t, b.turns)
}

func TestBadCandidaciesAreRefused(t *testing.T) {
	ctx, cluster := start(t)
	m, idle := must(cluster.Client().Join(ctx, client.Member{ID: "a"}))(t), func(context.Context, uint64) error { return nil }
	first := receive(t, lead(ctx, t, m, "job").turns)
	fails(t, m.Lead(ctx, "job", idle), client.ErrConflict, "already")
	fails(t, m.Lead(ctx, "", idle), client.ErrInvalid, "role")
	fails(t, m.Lead(ctx, "other", idle, client.StopMargin(5*time.Second)), client.ErrInvalid, "stop margin")
	fails(t, m.Lead(ctx, "other", idle, client.MaxLag("", 1)), client.ErrInvalid, "position")
	ok(t, first.ctx.Err())
}

func TestAThousandRolesMoveWithNeverTwoPrimaries(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(time.Minute))
	ctx, cancel := context.WithCancel(ctx)
	var leads sync.WaitGroup
	defer leads.Wait()
	defer cancel()
	c, holders := cluster.Client(), make([]atomic.Int32, 1000)
	stand := func(id string) (*client.Membership, *atomic.Int32) {
		m, running := must(c.Join(ctx, client.Member{ID: id}))(t), new(atomic.Int32)
		for i := range holders {
			leads.Go(func() {
				_ = m.Lead(ctx, fmt.Sprint("shard/", i), func(ctx context.Context, _ uint64) error {
					if holders[i].Add(1) > 1 {
						t.Errorf("shard %d has two primaries", i)
					}
					defer holders[i].Add(-1)
					running.Add(1)
					<-ctx.Done()
					return nil
				})
			})
		}
		return m, running
	}
	a, onA := stand("a")
	eventually(t, "a had every role", func() bool { return int(onA.Load()) == len(holders) })
	_, onB := stand("b")
	ok(t, a.Leave(ctx))
	eventually(t, "b had every role", func() bool { return int(onB.Load()) == len(holders) })
}
