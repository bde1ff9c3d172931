//go:build linux

package jepsen

import (
	"fmt"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/rig"
)

const (
	// lagTime is how long a minority misses writes.
	lagTime = time.Second
	// amnesiaHold outlasts the library's own election timers.
	amnesiaHold = 5 * time.Second
)

func init() {
	// A node loses its disk, and comes back with the flags that it always had.
	faults["wipe"] = fault{layer: aloneLayer, inject: func(in *injection) (string, error) {
		n := pick(in.dice, in.victim(in.dice), pick(in.dice, in.nodes...))
		kill(n)
		return n.Name, rig.Wipe(n.Dir)
	}}
	// A minority misses some writes. Then one of the voters that have them is wiped, and the others
	// are down. The minority and the wiped node are a majority that must not elect anybody.
	faults["wipe-majority"] = fault{layer: aloneLayer, hold: amnesiaHold, inject: func(in *injection) (string, error) {
		voters := in.leaderFirst(in.dice)
		informed, behind := voters[:in.minority()+1], voters[in.minority()+1:]
		wiped := informed[len(informed)-1]
		kill(behind...)
		in.rest(lagTime)
		kill(informed...)
		err := rig.Wipe(wiped.Dir)
		in.revive(append(behind, wiped)...)
		return fmt.Sprintf("%s is wiped, %v are behind, and the rest down", wiped.Name, names(behind...)), err
	}}
}
