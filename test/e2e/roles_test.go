//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// A candidate stands for a role through the Go client, and notes its turns as primary.
type candidate struct {
	mu    sync.Mutex
	turns []turn
}

type turn struct {
	token      uint64
	start, end time.Time
	cause      error
}

func stand(t testing.TB, m *client.Membership, role string, options ...client.LeadOption) *candidate {
	c := new(candidate)
	background(t, func(ctx context.Context) {
		if err := m.Lead(ctx, role, c.serve, options...); ctx.Err() == nil {
			t.Errorf("%s stopped standing for %s: %v", m.ID(), role, err)
		}
	})
	return c
}

func (c *candidate) serve(ctx context.Context, token uint64) error {
	c.mu.Lock()
	c.turns = append(c.turns, turn{token: token, start: time.Now()})
	c.mu.Unlock()
	<-ctx.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	last := &c.turns[len(c.turns)-1]
	last.end, last.cause = time.Now(), context.Cause(ctx)
	return nil
}

func (c *candidate) all() []turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.turns)
}

// awaitTurn waits for the nth turn, from 1, to begin.
func (c *candidate) awaitTurn(t testing.TB, n int) turn {
	t.Helper()
	await(t, fmt.Sprint("turn ", n, " as primary"), func() bool { return len(c.all()) >= n })
	return c.all()[n-1]
}

func awaitCandidates(t testing.TB, view *client.View, role string, count int) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " living candidates and a primary"), func() error {
		r := view.Role(role)
		if len(r.GetCandidates()) != count || r.Primary == "" ||
			slices.ContainsFunc(r.Candidates, func(c *pb.Candidate) bool { return view.Member(c.MemberId).GetState() != alive }) {
			return fmt.Errorf("the role is %v", r)
		}
		return nil
	})
}

// A journal is one file to which each primary keeps appending its token and id.
type journal string

const appendForever = `while :; do echo "$ROLLCALL_FENCING_TOKEN $ROLLCALL_MEMBER_ID" >> "$0"; sleep 0.02; done`

type entry struct {
	token uint64
	id    string
}

// turns returns the file without repeated lines. Turns that overlap make the tokens go back.
func (j journal) turns(t testing.TB) (turns []entry) {
	t.Helper()
	text, err := os.ReadFile(string(j))
	must(t, err)
	for line := range strings.Lines(string(text[:bytes.LastIndexByte(text, '\n')+1])) {
		var e entry
		_, err := fmt.Sscan(line, &e.token, &e.id)
		must(t, err)
		turns = append(turns, e)
	}
	turns = slices.Compact(turns)
	for i := 1; i < len(turns); i++ {
		if turns[i].token <= turns[i-1].token {
			t.Fatalf("%v wrote after %v", turns[i], turns[i-1])
		}
	}
	return turns
}

func TestPrimariesNeverOverlapUnderKillsPartitionsAndLeaderChanges(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		view, file := openView(t, c.Client("view")), filepath.Join(t.TempDir(), "journal")
		must(t, os.WriteFile(file, nil, 0o600))
		runs := map[string]*harness.Process{}
		start := func(id string) {
			// The command ignores SIGTERM, so only the deadline of the lease stops it.
			runs[id] = c.Spawn(id, "run", "--id", id, "--role", "job", "--session-timeout", "1s", "--", "sh", "-c", "trap '' TERM; "+appendForever, file)
		}
		for _, id := range []string{"a", "b", "c"} {
			start(id)
		}
		awaitTurnAfter := func(token uint64) (last entry) {
			await(t, fmt.Sprint("a turn after token ", token), func() bool {
				if turns := journal(file).turns(t); len(turns) > 0 {
					last = turns[len(turns)-1]
				}
				return last.token > token && last.token == view.Role("job").GetToken()
			})
			return last
		}
		heal := func(string) { c.Network.HealAll() }
		for _, trouble := range []struct{ cause, cease func(id string) }{
			{func(id string) { runs[id].Kill() }, start},
			{func(id string) { runs[id].Pause() }, func(id string) { runs[id].Resume() }},
			{func(id string) { c.Network.Reset(id, harness.Anyone) }, heal},
			{func(id string) {
				// The primary is left alone with a leader that does not know yet that it is deposed.
				old := c.Leader()
				for _, n := range c.Running(old) {
					c.Network.Blackhole(n.Name, old.Name)
					c.Network.Blackhole(n.Name, id)
				}
			}, heal},
			{func(id string) {
				c.Network.Blackhole(id, harness.Anyone)
				old := c.Leader()
				old.Kill()
				old.Start()
			}, heal},
			{func(string) { c.MustCLI("roles", "handover", "job") }, heal},
		} {
			awaitCandidates(t, view, "job", len(runs))
			primary := awaitTurnAfter(0)
			trouble.cause(primary.id)
			if next := awaitTurnAfter(primary.token); next.id == primary.id {
				t.Errorf("%v was followed by %v", primary, next)
			}
			trouble.cease(primary.id)
		}
		awaitCandidates(t, view, "job", len(runs))
		journal(file).turns(t)
	})
}

func TestACutOffPrimaryStopsFirstAndADeadCandidateIsPassedOver(t *testing.T) {
	bothWays(t, harness.Options{Proxied: true}, func(t *testing.T, c *harness.Cluster) {
		reader := c.Client("view")
		view := openView(t, reader)
		first := stand(t, join(t, c.Client("first"), client.Member{ID: "first", SessionTimeout: shortTimeout}), "job")
		first.awaitTurn(t, 1)
		second := stand(t, join(t, reader, client.Member{ID: "second"}), "job")
		favourite := c.Spawn("favourite", "run", "--id", "favourite", "--role", "job", "--priority", "9", "--", "sleep", "60")
		awaitCandidates(t, view, "job", 3)

		favourite.Kill()
		c.Network.Blackhole("first", harness.Anyone)
		next, old := second.awaitTurn(t, 1), first.all()[0]
		if !errors.Is(old.cause, client.ErrLeaseEnding) || !old.end.Before(next.start) || next.token <= old.token {
			t.Errorf("the turn %+v was followed by %+v", old, next)
		}
		wantError(t, reader.CheckToken(patient(t), "job", old.token), client.ErrStaleToken)
		if grants := events(t, reader, "favourite", pb.EventKind_EVENT_KIND_GRANTED); len(grants) > 0 {
			t.Errorf("the role went to a candidate that had died: %v", grants)
		}

		// What the suspended connection held arrives now, and must not start the old primary again.
		c.Network.HealAll()
		await(t, "the old primary to stand again", func() bool {
			return slices.ContainsFunc(view.Role("job").Candidates, func(c *pb.Candidate) bool { return c.MemberId == "first" })
		})
		if len(first.all()) != 1 || second.all()[0].cause != nil {
			t.Errorf("the turns are %+v and %+v", first.all(), second.all())
		}
	})
}

// shardRoles makes each member the primary of its share of the roles, and has two others stand by
// for each, a different pair from role to role.
func shardRoles(t testing.TB, conn grpc.ClientConnInterface, members []rawMember, roles int) {
	t.Helper()
	ctx, n := within(t, 2*harness.Patience), len(members)
	for rank := range 3 {
		inParallel(t, 4*callers, roles, func(i int) error {
			m := members[i%n]
			if rank > 0 {
				m = members[(i+1+(i/n+rank*(n/2))%(n-1))%n]
			}
			_, err := pb.NewMembersClient(conn).Campaign(ctx, &pb.CampaignRequest{Id: m.id, Epoch: m.epoch, Incarnation: incarnation, Role: fmt.Sprint("shard/", i)})
			return err
		})
	}
}

// A succession is what followed the death of a member with many roles.
type succession struct {
	// delay runs from the verdict until a view shows every role with a new primary.
	delay time.Duration
	// fewest and most are the numbers of roles that a survivor gained.
	fewest, most int
}

func loseAShardHolder(t testing.TB, c *harness.Cluster, size, roles int) succession {
	t.Helper()
	cl := c.Client("shards")
	members := make([]rawMember, size)
	for i := 1; i < size; i++ {
		members[i] = register(t, cl.Conn(), fmt.Sprint("holder-", i))
	}
	victim := &pb.RegisterRequest{Id: "victim", Incarnation: incarnation, SessionTimeout: durationpb.New(2 * time.Second)}
	registered, err := pb.NewMembersClient(cl.Conn()).Register(patient(t), victim)
	must(t, err)
	members[0] = rawMember{victim.Id, registered.Epoch}
	beater := c.Leader().Conn()
	stopVictim := keepBeating(t, beater, members[:1])
	keepBeating(t, beater, members[1:])
	shardRoles(t, cl.Conn(), members, roles)
	view := openView(t, cl)
	before := view.State()
	stopVictim()

	var s succession
	for change := range view.ChangesSince(patient(t), before) {
		if slices.ContainsFunc(change.Members, func(m *pb.Member) bool { return m.State == dead }) {
			s.delay = time.Since(change.Time.AsTime())
			break
		}
	}
	gained := map[string]int{}
	for old := range before.Roles("", "") {
		now := view.Role(old.Name)
		if moved := now.Primary != old.Primary; moved != (old.Primary == victim.Id) || moved && (now.Primary == "" || now.Token <= old.Token) {
			t.Fatalf("in the step of the death, %v became %v", old, now)
		} else if moved {
			gained[now.Primary]++
		}
	}
	s.fewest = roles
	for _, m := range members[1:] {
		s.fewest, s.most = min(s.fewest, gained[m.id]), max(s.most, gained[m.id])
	}
	return s
}

func keepBeating(t testing.TB, conn grpc.ClientConnInterface, members []rawMember) (stop func()) {
	return background(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(beatInterval) {
			for _, m := range members {
				if _, err := pb.NewMembersClient(conn).Heartbeat(ctx, &pb.HeartbeatRequest{Id: m.id, Epoch: m.epoch, Incarnation: incarnation}); err != nil && ctx.Err() == nil {
					t.Errorf("a beat of %s: %v", m.id, err)
				}
			}
		}
	})
}

func TestADeadMembersRolesMoveAtOnceAndEvenly(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		if s := loseAShardHolder(t, c, 11, 1100); s.fewest < 9 || s.most > 11 {
			t.Errorf("of 100 roles, the 10 survivors gained from %d to %d", s.fewest, s.most)
		}
	})
}
