package main

import (
	"fmt"
	"iter"
	"runtime"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	itemOwners, itemsPerOwner = 1000, 1000
	// fillWidth is how many owners send their items at once.
	fillWidth = 4
)

// items stores the items, measures the nodes at rest, and then has new readers load them all.
func items(t *trial) error {
	owners := scaled(t, itemOwners)
	to := t.target()
	to.Terms.Timeout = longTimeout
	conns, set, err := t.open(to, fillWidth)
	if err != nil {
		return err
	}
	err = each(owners, fillWidth, func(n int) error {
		values := make([]string, itemsPerOwner)
		for i := range values {
			values[i] = valueOf(n*itemsPerOwner + i)
		}
		return conns[n%fillWidth].fill(t.ctx, owner{set, n}, values)
	})
	if err != nil {
		return err
	}
	sleep.For(t.ctx, t.phase)
	largest, _, err := t.rss()
	if err != nil {
		return err
	}
	// The first reader also verifies the items whose memory was measured. More follow while time allows.
	for began, first := time.Now(), true; first || time.Since(began) < 2*t.phase; first = false {
		if err := t.profiled("item-sync", t.phase, func() error { return t.syncItems(set, owners) }); err != nil {
			return err
		}
	}
	t.record("item-memory", largest, 0)
	return nil
}

func (t *trial) syncItems(set string, owners int) error {
	runtime.GC()
	began := time.Now()
	reader, err := t.dial(t.ctx, t.target())
	if err != nil {
		return err
	}
	defer reader.close()
	values, err := reader.load(t.ctx, set, owners)
	took := time.Since(began)
	if err != nil {
		return err
	}
	if err := checkValues(values, owners*itemsPerOwner, func(i int) int { return i }); err != nil {
		return err
	}
	t.record("item-sync", millis(took), 0)
	return nil
}

// checkValues fails unless there are count values, and the ith is the value of number(i).
func checkValues(values iter.Seq[string], count int, number func(i int) int) error {
	i := 0
	for got := range values {
		if i < count && got != valueOf(number(i)) {
			return fmt.Errorf("item %d holds %q, not %q", i, got, valueOf(number(i)))
		}
		i++
	}
	return expect("items", i, count)
}
