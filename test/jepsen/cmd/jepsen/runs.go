//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rollcall/rollcall/test/jepsen"
	"github.com/rollcall/rollcall/test/jepsen/build"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/report"
)

const (
	// overtime is how long past its duration a run may take before it counts as hung.
	overtime = 10 * time.Minute
	// outputFile holds what the driver printed.
	outputFile = "driver.log"
	// maxShownRunes of a violation are printed; the report has it whole.
	maxShownRunes = 300
)

// binaries are what a run executes.
type binaries struct{ driver, controller string }

func (c *campaign) build(name string, patches ...build.Patch) (b binaries, err error) {
	if b.controller, err = c.builder.Controller(name, patches); err == nil {
		b.driver, err = c.builder.Driver(name, patches)
	}
	return b, err
}

// run performs one run in a process of its own. The summary is empty if it did not get that far.
func (c *campaign) run(ctx context.Context, b binaries, config jepsen.Config) (report.Summary, error) {
	if err := errors.Join(os.RemoveAll(config.Dir), os.MkdirAll(config.Dir, 0o755)); err != nil {
		return report.Summary{}, err
	}
	args := []string{b.driver, "-test.run=^TestRun$", fmt.Sprint("-test.timeout=", config.Duration+overtime)}
	if config.Namespaces {
		args = append([]string{"unshare", "--net"}, args...)
	}
	encoded, _ := json.Marshal(config)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "ROLLCALL_TEST_BINARY="+b.controller, jepsen.ConfigVariable+"="+string(encoded), "TMPDIR="+c.builder.Dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, runErr := cmd.CombinedOutput()
	summary, readErr := report.ReadSummary(config.Dir)
	return summary, errors.Join(runErr, readErr, os.WriteFile(filepath.Join(config.Dir, outputFile), output, 0o644))
}

// survey runs the seeds.
func (c *campaign) survey(ctx context.Context) error {
	b, err := c.build("plain")
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var passed, failed, faults int
	operations, began := map[history.Outcome]int{}, time.Now()
	var runs errgroup.Group
	runs.SetLimit(c.parallel)
	for i := 0; i < c.seeds && ctx.Err() == nil; i++ {
		config := c.Config
		config.Seed += uint64(i)
		config.Dir = filepath.Join(c.Dir, fmt.Sprint("seed-", config.Seed))
		runs.Go(func() error {
			summary, err := c.run(ctx, b, config)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			mu.Lock()
			defer mu.Unlock()
			faults += summary.Faults
			for outcome, count := range summary.Operations {
				operations[outcome] += count
			}
			verdict := "ok"
			if passed++; err != nil {
				verdict, passed, failed = "FAILED", passed-1, failed+1
			}
			fmt.Printf("seed %d: %s, %d faults, %s: %s\n", config.Seed, verdict, summary.Faults, describe(summary.Operations), filepath.Join(config.Dir, report.PageFile))
			if err != nil {
				fmt.Print(explain(summary, config.Dir))
			}
			return nil
		})
	}
	err = runs.Wait()
	fmt.Printf("in all: %d seeds in %v, %d faults, %s\n", passed+failed, time.Since(began).Round(time.Second), faults, describe(operations))
	return errors.Join(err, conclude(passed, failed))
}

func conclude(passed, failed int) error {
	if fmt.Printf("%d passed, %d failed\n", passed, failed); failed > 0 {
		return errors.New("the fault tests failed")
	}
	return nil
}

func describe(operations map[history.Outcome]int) string {
	return fmt.Sprintf("%d acknowledged operations checked (and %d refused, %d of unknown outcome)",
		operations[history.OK], operations[history.Failed], operations[history.Unknown])
}

// explain gives each check's first violation, and where the rest is.
func explain(summary report.Summary, dir string) string {
	var text strings.Builder
	for _, result := range summary.Results {
		if len(result.Violations) > 0 {
			fmt.Fprintf(&text, "  %s: %.*s\n", result.Name, maxShownRunes, result.Violations[0])
		}
	}
	fmt.Fprintf(&text, "  see %s, which also has any crash or data race\n", filepath.Join(dir, outputFile))
	if summary.Command != "" {
		fmt.Fprintf(&text, "  to repeat the schedule: %s\n", summary.Command)
	}
	return text.String()
}
