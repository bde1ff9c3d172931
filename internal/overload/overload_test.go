package overload

import (
	"bytes"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"pgregory.net/rapid"
)

func arrive(g *Gate) *Conn {
	inner, _ := net.Pipe()
	return g.add(inner, time.Now())
}

func dropped(conns ...*Conn) (marks string) {
	for _, c := range conns {
		marks += map[bool]string{true: "x", false: "."}[c.Dropped()]
	}
	return marks
}

func TestTheOldestStrangerMakesRoomAndPeersAlwaysFit(t *testing.T) {
	g := NewGate(2, 16, 1<<20)
	a, b, c, d := arrive(g), arrive(g), arrive(g), arrive(g)
	admitted := fmt.Sprint(a.Admit(false), b.Admit(false), c.Admit(false))
	e := arrive(g)
	if admitted != "true true false" || dropped(a, b, c, d, e) != "...x." || !e.Admit(true) {
		t.Errorf("admitted %s, dropped %s", admitted, dropped(a, b, c, d, e))
	}
	a.Close()
	if !c.Admit(false) || g.Stats() != (Stats{Clients: 2, Peers: 1, MaxClients: 2, Dropped: 1}) {
		t.Errorf("got %+v", g.Stats())
	}
}

func TestSweepingDropsTheSilentTheStalledAndTheUntrusted(t *testing.T) {
	g, now := NewGate(10, 1000, 1<<20), time.Now()
	silent, idle, stalled, moving, untrusted := arrive(g), arrive(g), arrive(g), arrive(g), arrive(g)
	for _, c := range []*Conn{idle, stalled, moving, untrusted} {
		c.Frames(c)
		c.Admit(false)
	}
	stalled.Queue(100)
	moving.Queue(100)
	untrusted.TrustWhile(func(at time.Time) bool { return at.Before(now.Add(time.Second)) })
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "....."}, {2 * time.Second, "....x"}, {31 * time.Second, "x...x"}, {61 * time.Second, "x.x.x"}} {
		moving.Queue(-1)
		if g.Sweep(now.Add(step.after)); dropped(silent, idle, stalled, moving, untrusted) != step.want {
			t.Errorf("after %v: got %s, want %s", step.after, dropped(silent, idle, stalled, moving, untrusted), step.want)
		}
	}
}

func TestThoseWhoHoldMostForLongestAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(10, 1000, 1000)
		old, small, large, node := arrive(g), arrive(g), arrive(g), arrive(g)
		node.Admit(true)
		node.Queue(5000)
		old.Queue(400)
		small.Queue(10)
		g.Sweep(time.Now())
		time.Sleep(5 * time.Second)
		if large.Queue(600); dropped(old, small, large, node) != "x..." || g.Stats().Bytes != 610 || !g.Crowded() {
			t.Errorf("dropped %s, with %+v", dropped(old, small, large, node), g.Stats())
		}
		g.Sweep(time.Now())
		if g.Sweep(time.Now()); dropped(small, large) != ".x" || g.Crowded() {
			t.Errorf("after two sweeps, dropped %s", dropped(small, large))
		}
	})
}

func TestOnlyDataIsCountedHoweverFramesAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wire, want := bytes.NewBufferString(http2.ClientPreface), 0
		framer := http2.NewFramer(wire, nil)
		for _, size := range rapid.SliceOf(rapid.IntRange(0, 600)).Draw(t, "sizes") {
			kind := http2.FrameType(size % 3)
			if _ = framer.WriteRawFrame(kind, 0, 1, make([]byte, size)); kind == http2.FrameData {
				want += size
			}
		}
		counter, got := frameCounter{left: prefaceBytes}, 0
		for cut := rapid.IntRange(1, 700).Draw(t, "cut"); wire.Len() > 0; {
			got += counter.data(wire.Next(cut))
		}
		if got != want {
			t.Fatalf("counted %d, want %d", got, want)
		}
	})
}

func TestAPoolKeepsRoomForVitalWork(t *testing.T) {
	p := Pool{Limit: 4}
	got := fmt.Sprint(p.Take(3, false), p.Take(4, false), p.Take(1, false), p.Take(1, true), p.Take(1, true))
	if p.Give(5); got != "true true false true false" || p.Used() != 0.75 {
		t.Errorf("got %s and %v", got, p.Used())
	}
}
