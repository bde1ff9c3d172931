package client_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

const (
	alive   = pb.MemberState_MEMBER_STATE_ALIVE
	suspect = pb.MemberState_MEMBER_STATE_SUSPECT
	dead    = pb.MemberState_MEMBER_STATE_DEAD
)

// shortLeases is for tests that wait for a lease to end.
var shortLeases = rollcalltest.SessionTimeout(1500 * time.Millisecond)

func TestAMemberJoinsChangesItsFlagsAndLeaves(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a", Address: "a:9000", Group: "store", Labels: map[string]string{"zone": "1"},
		SessionTimeout: 30 * time.Second, NotReady: true}))(t)
	r := record(ctx, t, c, "a")
	is(t, "the record", fmt.Sprintln(r.Address, r.Group, r.Labels, r.Ready, r.Epoch), fmt.Sprintln("a:9000 store map[zone:1] false", m.Epoch()))
	is(t, "the lease is short of the timeout by 2%", m.Lease() > 0 && m.Lease() <= 29400*time.Millisecond, true)
	ok(t, m.SetReady(ctx, true))
	ok(t, m.Drain(ctx))
	ok(t, m.Undrain(ctx))
	ok(t, m.SetPositions(map[string]int64{"offset": 7}))
	ok(t, m.Leave(ctx))
	ok(t, m.Leave(ctx))
	receive(t, m.Done())
	is(t, "the lease", m.Lease(), 0)
	is(t, "events", history(ctx, t, c, "a"), "registered ready draining undrained left")
	is(t, "the final position", record(ctx, t, c, "a").Positions["offset"], 7)
	fails(t, m.Announce(ctx, items("k")...), client.ErrLeft)
	renewed(t, must(c.Join(ctx, client.Member{ID: "a"}))(t))
}

func TestBadMembersAreRefused(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	for word, member := range map[string]client.Member{
		"id":      {},
		"address": {ID: "a", Address: "a 9000"},
		"timeout": {ID: "a", SessionTimeout: time.Hour},
	} {
		_, err := c.Join(ctx, member)
		fails(t, err, client.ErrInvalid, word)
	}
	is(t, "members", must(c.Status(ctx))(t).Members.Alive, 0)
}

func TestACrashedMemberIsSuspectAtOnce(t *testing.T) {
	ctx, cluster := start(t)
	c, watcher := cluster.Client(), cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a", SessionTimeout: time.Minute, HeartbeatInterval: 15 * time.Second}))(t)
	joined := m.LeaseEnd()
	eventually(t, "the first beat was acknowledged", func() bool { return m.LeaseEnd().After(joined) })
	ok(t, c.Close())
	fails(t, m.Err(), client.ErrClosed)
	eventually(t, "it was suspect", func() bool { return record(ctx, t, watcher, "a").State == suspect })
}

func TestThousandsOfMembersBeatOnOneConnection(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(time.Minute))
	host := cluster.Host()
	c, members := host.Client(), make([]*client.Membership, 5000)
	var joining errgroup.Group
	joining.SetLimit(256)
	for i := range members {
		joining.Go(func() (err error) { members[i], err = c.Join(ctx, client.Member{ID: fmt.Sprint(i)}); return err })
	}
	ok(t, joining.Wait())
	beyond := time.Now().Add(time.Minute - time.Minute/50)
	for _, m := range members {
		eventually(t, "every lease was renewed", func() bool { return m.LeaseEnd().After(beyond) })
	}
	eventually(t, "there was one connection", func() bool { return len(host.Connections()) == 1 })
}

func TestTheLeaseEndsBeforeTheMemberIsDead(t *testing.T) {
	ctx, cluster := start(t, shortLeases)
	host := cluster.Host()
	m, v := must(host.Client().Join(ctx, client.Member{ID: "a"}))(t), must(cluster.Client().View(ctx))(t)
	renewed(t, m)
	host.CutOff()
	for range v.Changes(ctx) {
		if v.Member("a").State == dead {
			break
		}
	}
	is(t, "the state", v.Member("a").State, dead)
	is(t, "the lease", m.Lease(), 0)
}

func TestASilentConnectionIsGivenUpWithinTheLease(t *testing.T) {
	ctx, cluster := start(t)
	host := cluster.Host()
	m := must(host.Client(never).Join(ctx, client.Member{ID: "a"}))(t)
	first := m.Epoch()
	for range 3 {
		host.Silence()
		renewed(t, m)
	}
	host.Reconnect()
	renewed(t, m)
	is(t, "the epoch", m.Epoch(), first)
}

func TestGivingUpAStreamIsNotTakenForACrash(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	host, watcher := cluster.Host(), cluster.Client()
	m := must(host.Client().Join(ctx, client.Member{ID: "a", SessionTimeout: time.Minute}))(t)
	renewed(t, m)
	host.CutOff(cluster.Leader())
	renewed(t, m)
	host.Reconnect()
	renewed(t, m)
	renewed(t, m)
	for _, e := range must(reads(watcher).ListEvents(ctx, &pb.ListEventsRequest{Member: "a"}))(t).Events {
		is(t, "a verdict blames the connection", strings.Contains(e.Reason, "connection broke"), false)
	}
}

func TestAMemberOutlastsALongAbsenceOfTheControllers(t *testing.T) {
	ctx, cluster := start(t, shortLeases)
	c := cluster.Client(client.WithRequestTimeout(500 * time.Millisecond))
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, m.Announce(ctx, items("k")...))
	first := m.Epoch()
	cluster.Stop()
	eventually(t, "the lease ended", func() bool { return m.Lease() == 0 })
	time.Sleep(time.Second)
	cluster.Resume()
	renewed(t, m)
	is(t, "the epoch", m.Epoch(), first)
	is(t, "items", served(ctx, t, c), "k")
}

func TestADeadMemberRegistersAnewWithAllThatItHad(t *testing.T) {
	ctx, cluster := start(t, shortLeases)
	host, watcher := cluster.Host(), cluster.Client()
	m := must(host.Client().Join(ctx, client.Member{ID: "a", NotReady: true}))(t)
	ok(t, m.SetReady(ctx, true))
	ok(t, m.Announce(ctx, items("k=1 gone l=2")...))
	ok(t, m.Drop(ctx, "gone"))
	ok(t, m.Drain(ctx))
	first, sent := m.Epoch(), itemsSent(ctx, t, watcher)
	host.Expire("a")
	eventually(t, "it was ready in a new epoch", func() bool { r := record(ctx, t, watcher, "a"); return r.Epoch > first && r.Ready })
	is(t, "draining", record(ctx, t, watcher, "a").Draining, true)
	is(t, "items", served(ctx, t, watcher), "k=1 l=2")
	is(t, "items sent again", sent(), 0)
	renewed(t, m)
}

func TestItemsAreSentAgainIfTheClusterHasLostThem(t *testing.T) {
	ctx, cluster := start(t, shortLeases)
	host, other := cluster.Host(), cluster.Client()
	m := must(host.Client().Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, m.Announce(ctx, items("k=1")...))
	host.CutOff()
	usurper := must(other.Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, usurper.Announce(ctx, items("theirs")...))
	host.Reconnect()
	ok(t, usurper.Leave(ctx))
	ok(t, m.Announce(ctx, items("l=2")...))
	is(t, "items", served(ctx, t, other), "k=1 l=2")
}

func TestEvictionEndsTheMembership(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	must(admin(c).EvictMember(ctx, &pb.EvictMemberRequest{Id: "a"}))(t)
	receive(t, m.Done())
	fails(t, m.Err(), client.ErrEvicted)
	fails(t, m.SetReady(ctx, true), client.ErrEvicted)
}

func TestJoinWaitsOutACrashedPredecessor(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(3*time.Second))
	crashing := cluster.Client()
	old := must(crashing.Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, crashing.Close())
	m := must(cluster.Client().Join(ctx, client.Member{ID: "a"}))(t)
	is(t, "the predecessor's lease", old.Lease(), 0)
	is(t, "a later epoch", m.Epoch() > old.Epoch(), true)
}

func TestJoinNamesALivingHolderWhoKeepsTheID(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.SessionTimeout(time.Minute))
	c := cluster.Client()
	first := must(c.Join(ctx, client.Member{ID: "a", Address: "first:9000"}))(t)
	_, err := cluster.Client().Join(ctx, client.Member{ID: "a", Address: "second:9000"})
	fails(t, err, client.ErrIDInUse, "first:9000")
	is(t, "Join gave up by itself", ctx.Err(), nil)
	is(t, "the epoch", record(ctx, t, c, "a").Epoch, first.Epoch())
}

func TestLeaveStopsTheMemberEvenIfTheControllersAreAway(t *testing.T) {
	ctx, cluster := start(t)
	m := must(cluster.Client().Join(ctx, client.Member{ID: "a"}))(t)
	cluster.Stop()
	fails(t, m.Leave(brief(t, 100*time.Millisecond)), context.DeadlineExceeded)
	fails(t, m.Err(), client.ErrLeft)
}
