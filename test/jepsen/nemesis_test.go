//go:build linux

package jepsen

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/build"
)

func TestSelect(t *testing.T) {
	for list, want := range map[string][]string{
		"none":                   nil,
		" Kill-One, clock,\r\n":  {"clock-drift", "clock-jump", "kill-one"},
		"wipe wipe,disk-failing": {"disk-failing", "wipe"},
	} {
		if got, err := Select(list, false); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v", list, got, err)
		}
	}
	if all, _ := Select("", false); len(all) != len(faults) {
		t.Errorf("an empty list gave %q", all)
	}
	if _, err := Select("delay", true); err == nil || !strings.Contains(err.Error(), "partition-leader") {
		t.Errorf("a fault that nftables cannot do gave %v", err)
	}
	for _, m := range build.Mutants {
		if _, err := Select(m.Faults, false); err != nil {
			t.Errorf("%s: %v", m.Name, err)
		}
	}
}

func TestScheduleFollowsFromTheSeedAndCoversEveryFault(t *testing.T) {
	all, _ := Select("all", false)
	rounds := func(seed uint64) (list []round) {
		for next := range schedule(newDice(seed, "schedule"), all) {
			if list = append(list, next); len(list) == len(all) {
				break
			}
		}
		return list
	}
	if !reflect.DeepEqual(rounds(1), rounds(1)) || reflect.DeepEqual(rounds(1), rounds(2)) {
		t.Error("the schedule does not follow from the seed")
	}
	seen, sizes := map[string]bool{}, map[int]bool{}
	for _, next := range rounds(1) {
		sizes[len(next.faults)] = true
		for i, name := range next.faults {
			seen[name] = true
			if i > 0 && (faults[name].layer <= faults[next.faults[i-1]].layer || faults[name].layer == aloneLayer) {
				t.Errorf("%q are combined", next.faults)
			}
		}
	}
	if len(seen) != len(all) || len(sizes) != maxCombined {
		t.Errorf("%d of %d faults came, in rounds of the sizes %v", len(seen), len(all), sizes)
	}
}

func TestHealingWaitsForTheOrderInFlightAndKnowsOfUnansweredOnes(t *testing.T) {
	for _, outcome := range []error{nil, context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			answered := 0
			stop := goRound(time.Second, func(int) error {
				time.Sleep(time.Minute)
				answered++
				return outcome
			})
			time.Sleep(2 * time.Second)
			if unanswered := stop(); answered != 1 || unanswered != (outcome != nil) {
				t.Errorf("after %v: %d orders had ended, unanswered: %v", outcome, answered, unanswered)
			}
		})
	}
}
