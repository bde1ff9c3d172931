//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/build"
	"github.com/rollcall/rollcall/test/jepsen/check"
)

// hunt plants each bug in turn, and runs its faults until a check that should notice it does.
func (c *campaign) hunt(ctx context.Context) error {
	mutants, err := chooseMutants(c.mutants)
	if err != nil {
		return err
	}
	caught := 0
	for _, m := range mutants {
		b, err := c.build("mutant", m.Patch)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
		config, began := c.Config, time.Now()
		config.Faults, config.StopAt, config.Dir = m.Faults, m.Checks, filepath.Join(c.Dir, "mutant-"+m.Name)
		summary, _ := c.run(ctx, b, config) // It should fail, and only the summary says how.
		if ctx.Err() != nil {
			return ctx.Err()
		}
		i := slices.IndexFunc(summary.Results, func(r check.Result) bool { return len(r.Violations) > 0 && slices.Contains(m.Checks, r.Name) })
		if i < 0 {
			fmt.Printf("%s (%s): NOT CAUGHT by %v with seed %d\n%s", m.Name, m.Bug, m.Checks, c.Seed, explain(summary, config.Dir))
			continue
		}
		caught++
		fmt.Printf("%s (%s): caught in %v\n  %s: %.*s\n", m.Name, m.Bug, time.Since(began).Round(time.Second), summary.Results[i].Name, maxShownRunes, summary.Results[i].Violations[0])
	}
	return conclude(caught, len(mutants)-caught)
}

func chooseMutants(list string) (chosen []build.Mutant, err error) {
	var names []string
	for _, m := range build.Mutants {
		names = append(names, m.Name)
	}
	for _, name := range strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " ")) {
		if i := slices.Index(names, name); i >= 0 {
			chosen = append(chosen, build.Mutants[i])
		} else if name == "all" {
			return build.Mutants, nil
		} else {
			return nil, fmt.Errorf("%q is not a mutant; use all, or: %s", name, strings.Join(names, ", "))
		}
	}
	if len(chosen) == 0 {
		return build.Mutants, nil
	}
	return chosen, nil
}
