//go:build linux

package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/membership"
	"github.com/rollcall/rollcall/test/harness"
)

// graceOver is how long after an election the new leader has judged the members that it has not heard.
const graceOver = membership.ReconnectGrace + 4*beatInterval

// A leaderLoss takes a leader away, and brings the node back.
type leaderLoss struct {
	name         string
	cause, cease func(*harness.Node)
}

var leaderLosses = []leaderLoss{
	{"kill", (*harness.Node).Kill, (*harness.Node).Start},
	{"stop", (*harness.Node).Pause, (*harness.Node).Resume},
	{"term", (*harness.Node).Term, (*harness.Node).Start},
}

func TestLosingTheLeaderDisturbsNoMemberOrPrimary(t *testing.T) {
	bothWaysAlone(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		f, writes := joinFleet(t, c, 200, client.Member{Group: "fleet"}), startLoad(t, c, 1)
		view := openView(t, c.Client("view"))
		primary := stand(t, f.members[0], "job")
		primary.awaitTurn(t, 1)
		for _, loss := range leaderLosses {
			old := c.Leader()
			loss.cause(old)
			writes.awaitProgress(t)
			time.Sleep(graceOver)
			f.wantNoneSuspected(t)
			loss.cease(old)
			old.AwaitReady()
		}
		f.wantNoneSuspected(t)
		writes.finish(t, view)
		if turns := primary.all(); len(turns) != 1 || turns[0].cause != nil {
			t.Errorf("the primary was interrupted: %v", turns)
		}
	})
}

func TestKillingEveryNodeLosesNoWriteAndNoEpoch(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		f, writes := joinFleet(t, c, 200, client.Member{Group: "fleet"}), startLoad(t, c, 8)
		view := openView(t, c.Client("view"))
		for range 3 {
			writes.awaitProgress(t)
			c.KillAll()
			for _, n := range c.Nodes {
				n.Start()
			}
		}
		writes.finish(t, view)
		f.wantNoneDied(t)
	})
}

func TestControllersThatAreAwayForLongKillNobody(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const timeout = 2 * shortTimeout
		f := joinFleet(t, c, 20, client.Member{Group: "fleet", SessionTimeout: timeout})
		primary := stand(t, f.members[0], "job")
		token := primary.awaitTurn(t, 1).token
		for i, loss := range leaderLosses[:2] {
			for _, n := range c.Nodes {
				loss.cause(n)
			}
			time.Sleep(timeout + 500*time.Millisecond)
			if cause := primary.all()[i].cause; !errors.Is(cause, client.ErrLeaseEnding) {
				t.Fatalf("%s: with no lease, the primary's context has the cause %v", loss.name, cause)
			}
			for _, n := range c.Nodes {
				loss.cease(n)
			}
			f.wantNoneDied(t)
			if again := primary.awaitTurn(t, i+2).token; again != token {
				t.Errorf("%s: the token went from %d to %d", loss.name, token, again)
			}
		}
	})
}

func TestALeaderWhoseDiskHangsIsReplaced(t *testing.T) {
	withDisk := func(n *harness.Node) { n.Disk = new(harness.Disk) }
	bothWays(t, harness.Options{Prepare: withDisk}, func(t *testing.T, c *harness.Cluster) {
		f, writes := joinFleet(t, c, 20, client.Member{Group: "fleet"}), startLoad(t, c, 1)
		old := c.Leader()
		old.Disk.Hang()
		c.Leader(old)
		writes.awaitProgress(t)
		await(t, "health to name the disk", func() bool {
			_, answer := httpCall(t, http.MethodGet, old.URL("/healthcheck"), "")
			return strings.Contains(answer, "the disk is stalled") && strings.Contains(answer, old.Dir)
		})
		time.Sleep(graceOver)
		f.wantNoneDied(t)

		old.Disk.Release()
		old.AwaitReady()
		writes.finish(t, openView(t, clientOf(c, func() *harness.Node { return old })))
		f.wantNoneDied(t)
	})
}

func TestAVoterWhoseDiskFillsStopsAndRejoins(t *testing.T) {
	bothWays(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		writes := startLoad(t, c, 4)
		leader := c.Leader()
		for _, n := range []*harness.Node{c.Running(leader)[0], leader} {
			n.Process().LimitFileSize(20_000)
			wantFailure(t, n.Process().Result(), 1, "cannot write to data directory", n.Dir, "file too large")
			writes.awaitProgress(t)
			n.Start()
			n.AwaitReady()
		}
		writes.finish(t, openView(t, clientOf(c, func() *harness.Node { return leader })))
	})
}
