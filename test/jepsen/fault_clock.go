//go:build linux

package jepsen

import (
	"fmt"
	"time"
)

const (
	// maxDriftPPM is the error of rate that the guarantees allow a clock.
	maxDriftPPM = 10_000
	maxJump     = 1000 * time.Hour
	// driftHold is long enough for a session to end under the drift.
	driftHold = 3 * time.Second
)

func init() {
	// Each node's wall clock jumps, and jumps back at the end.
	faults["clock-jump"] = fault{layer: clockLayer, gentle: true, inject: func(in *injection) (detail string, err error) {
		for _, n := range in.nodes {
			jump := pick(in.dice, -1, time.Duration(1)) * pick(in.dice, time.Second, time.Minute, 3*time.Hour, maxJump)
			in.turn(&n.panel.WallOffset, int64(jump))
			detail += fmt.Sprintf("%s by %v; ", n.Name, jump)
		}
		return detail, in.awaitHit(in.victim(in.dice).panel.ClockHits.Load)
	}}
	faults["clock-drift"] = fault{layer: clockLayer, gentle: true, hold: driftHold, inject: func(in *injection) (detail string, err error) {
		for _, n := range in.nodes {
			ppm := pick[int64](in.dice, -maxDriftPPM, maxDriftPPM)
			in.turn(&n.panel.DriftPPM, ppm)
			detail += fmt.Sprintf("%s by %+d ppm; ", n.Name, ppm)
		}
		return detail, in.awaitHit(in.victim(in.dice).panel.ClockHits.Load)
	}}
}
