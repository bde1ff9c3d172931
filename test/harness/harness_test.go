//go:build linux

package harness

import (
	"context"
	"testing"
	"time"
)

func TestMain(m *testing.M) { Main(m) }

func TestRulesCutOnlyWhomTheyName(t *testing.T) {
	c := New(t, Options{Proxied: true})
	cuts := map[string]func(a, b string){
		"reset": c.Network.Reset, "black hole": c.Network.Blackhole, "one way": c.Network.BlackholeOneWay,
		"delay": func(a, b string) { c.Network.Delay(a, b, 2*time.Second) },
	}
	for name, cut := range cuts {
		leader := c.Leader()
		for _, other := range c.Running(leader) {
			cut(leader.Name, other.Name)
		}
		c.Leader(leader)
		if _, err := leader.Status(); err == nil {
			t.Errorf("%s: a node that is cut off served a linearizable read", name)
		}
		c.Network.HealAll()
		c.AwaitVoters(c.Nodes...)
	}

	c.Network.Blackhole("cut", Anyone)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := c.Client("cut").Status(ctx); err == nil {
		t.Error("a client that is cut off got an answer")
	}
	if c.Spawn("cut", "leader", "--timeout", "300ms").Wait() == 0 {
		t.Error("a process that is cut off got an answer")
	}
	_, err := c.Client("other").Status(t.Context())
	Must(t, err)
	c.MustCLI("leader")
}

func TestGrownClusterSurvivesRestartWipeAndMove(t *testing.T) {
	c := New(t, Options{Grown: true, Observers: 1})
	n := c.Node(3)
	for _, meanwhile := range []func(){func() {}, n.Move, n.Wipe} {
		n.Term()
		meanwhile()
		n.Start()
		n.AwaitReady()
		c.AwaitVoters(c.Nodes[:3]...)
	}
}
