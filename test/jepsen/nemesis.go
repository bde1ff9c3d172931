//go:build linux

package jepsen

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

// A layer is a part of the machine. Faults that are combined come from different layers, and are
// injected in this order, so that one never keeps a later one from firing.
type layer int

const (
	clockLayer layer = iota
	snapshotLayer
	quorumLayer
	diskLayer
	networkLayer
	processLayer
	// aloneLayer faults are never combined, and begin and end with a whole cluster.
	aloneLayer
)

var layerNames = [...]string{"clock", "snapshots", "quorum", "disk", "network", "process", "alone"}

const (
	// A round's faults last from minHold to maxHold, and then up to maxRest passes.
	minHold, maxHold = 500 * time.Millisecond, 3500 * time.Millisecond
	maxRest          = 2 * time.Second
	// maxCombined is the most faults in one round.
	maxCombined = 3
)

// A fault is one kind of trouble.
type fault struct {
	layer layer
	// inject returns once the fault has fired, and says what it did. It leaves the undoing to
	// injection.onHeal; nodes that are down are started afterwards.
	inject func(*injection) (detail string, err error)
	// hold, if set, is the least time that it lasts.
	hold time.Duration
	// gentle and cutsMembers are as in history.Fault.
	gentle, cutsMembers bool
	// needsProxy is set if nftables cannot do it.
	needsProxy bool
}

var faults = map[string]fault{}

var errNoHit = errors.New("nothing met it")

// An injection is one occurrence of a fault.
type injection struct {
	*run
	dice
	healers []func() error
	// unanswered is set if an operator's call of this injection has an unknown outcome.
	unanswered bool
}

// onHeal adds to what ends the fault. An error means that it did not fire.
func (in *injection) onHeal(heal func() error) { in.healers = append(in.healers, heal) }

// Select returns the faults that a list names, in order. An entry is the name of a fault or of a
// layer, "all" or "none", and an empty list means all.
func Select(list string, namespaces bool) ([]string, error) {
	all := slices.DeleteFunc(slices.Sorted(maps.Keys(faults)), func(name string) bool { return namespaces && faults[name].needsProxy })
	entries := strings.FieldsFunc(strings.ToLower(list), func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
	if len(entries) == 0 {
		return all, nil
	}
	var chosen []string
	for _, entry := range entries {
		before := len(chosen)
		for _, name := range all {
			if entry == "all" || entry == name || entry == layerNames[faults[name].layer] {
				chosen = append(chosen, name)
			}
		}
		if len(chosen) == before && entry != "none" {
			return nil, fmt.Errorf("%q is not a fault of this network; use all, none, a layer (%s) or: %s",
				entry, strings.Join(layerNames[:], ", "), strings.Join(all, ", "))
		}
	}
	slices.Sort(chosen)
	return slices.Compact(chosen), nil
}

// A round is faults that overlap, and the pause after them.
type round struct {
	faults     []string
	hold, rest time.Duration
	// hasty goes on to the next round without waiting for the cluster to recover.
	hasty bool
}

// schedule yields rounds for ever. Each fault leads one round before any leads two, and half of the
// rounds add others to it.
func schedule(d dice, chosen []string) func(func(round) bool) {
	return func(yield func(round) bool) {
		for {
			for _, name := range shuffled(d, chosen) {
				next := round{faults: []string{name}, hold: d.between(minHold, maxHold), rest: d.between(0, maxRest), hasty: d.oneIn(4)}
				if faults[name].layer != aloneLayer && d.oneIn(2) {
					next.combine(shuffled(d, chosen), 2+d.IntN(maxCombined-1))
				}
				if next.hold = max(next.hold, faults[name].hold); !yield(next) {
					return
				}
			}
		}
	}
}

func (r *round) combine(others []string, count int) {
	for _, other := range others {
		sameLayer := func(name string) bool { return faults[name].layer == faults[other].layer }
		if len(r.faults) < count && faults[other].layer != aloneLayer && !slices.ContainsFunc(r.faults, sameLayer) {
			r.faults = append(r.faults, other)
		}
	}
	slices.SortFunc(r.faults, func(a, b string) int { return cmp.Compare(faults[a].layer, faults[b].layer) })
}

// torment injects faults for the run's duration, and leaves the cluster whole.
func (r *run) torment(chosen []string) {
	r.rest(maxRest)
	end := r.Now() + r.Duration
	if len(chosen) == 0 {
		r.rest(r.Duration)
		return
	}
	count := 0
	for next := range schedule(newDice(r.Seed, "schedule"), chosen) {
		alone := faults[next.faults[0]].layer == aloneLayer
		if alone {
			r.recover()
		}
		if r.doomed.Load() || r.Now() >= end {
			break
		}
		count++
		if r.play(next, count); alone || !next.hasty {
			r.recover()
			r.rest(next.rest)
		}
	}
	r.recover()
	r.rest(maxRest)
}

func (r *run) play(next round, number int) {
	defer r.revive()
	for _, name := range next.faults {
		f, in := faults[name], &injection{run: r, dice: newDice(r.Seed, fmt.Sprint(name, number))}
		noted := history.Fault{Span: history.Span{From: r.Now(), Until: math.MaxInt64}, Name: name, Gentle: f.gentle, CutsMembers: f.cutsMembers}
		update := r.Fault(noted)
		detail, err := f.inject(in)
		defer func() {
			for _, heal := range in.healers {
				err = cmp.Or(err, heal())
			}
			if noted.Until, noted.Detail, noted.Fired = r.Now(), detail, err == nil; err != nil {
				noted.Detail += ": " + err.Error()
			}
			update(noted)
		}()
	}
	r.rest(next.hold)
}

// recover waits until the cluster is whole.
func (r *run) recover() {
	back := history.Recovery{Span: history.Span{From: r.Now()}}
	err := r.await(func() error {
		r.revive()
		err := r.whole()
		for _, undo := range r.undoAgain {
			if err != nil {
				_ = undo() // The next look shows whether it worked.
			}
		}
		return err
	})
	r.undoAgain = nil
	if back.Until = r.Now(); err != nil {
		if r.doomed.Swap(true) {
			return // The wait was cut short.
		}
		back.Problem = err.Error()
	}
	r.Edit(func(h *history.History) { h.Recoveries = append(h.Recoveries, back) })
}

// rest sleeps, unless the run is doomed.
func (r *run) rest(d time.Duration) {
	const step = 100 * time.Millisecond
	for end := r.Now() + d; r.Now() < end && !r.doomed.Load(); {
		time.Sleep(min(step, end-r.Now()))
	}
}

// awaitHit waits for a count to rise.
func (r *run) awaitHit(count func() int64) error { return r.awaitHitSince(count(), count) }

func (r *run) awaitHitSince(before int64, count func() int64) error {
	return r.await(func() error {
		if count() == before {
			return errNoHit
		}
		return nil
	})
}
