//go:build linux

// Jepsen builds the fault tests' binaries, performs runs, and prints their totals.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/test/jepsen"
	"github.com/rollcall/rollcall/test/jepsen/build"
)

// maxRandomSeed keeps a seed easy to type.
const maxRandomSeed = 1_000_000

// A campaign is what the flags ask for. Its Config has the first seed, and the directory of all runs.
type campaign struct {
	jepsen.Config
	seeds, parallel int
	race            bool
	mutants         string

	builder *build.Builder
}

func main() {
	var c campaign
	flag.Uint64Var(&c.Seed, "seed", rand.Uint64N(maxRandomSeed), "the first seed; random by default")
	flag.IntVar(&c.seeds, "seeds", 1, "how many seeds to run")
	flag.IntVar(&c.parallel, "parallel", 1, "how many to run at once")
	flag.DurationVar(&c.Duration, "duration", time.Minute, "how long each run injects faults")
	flag.StringVar(&c.Faults, "faults", "all", "names of faults or of layers, \"all\" or \"none\"")
	flag.BoolVar(&c.race, "race", false, "build the controller and the client with the race detector")
	flag.BoolVar(&c.Namespaces, "netns", false, "use network namespaces and nftables, which needs root")
	flag.StringVar(&c.mutants, "mutants", "", "plant these bugs, or \"all\", one at a time, and expect each to be caught")
	flag.StringVar(&c.Dir, "out", "bin/jepsen", "where each run leaves a directory")
	flag.Parse()
	if err := c.check(); err != nil {
		fmt.Fprintln(os.Stderr, "jepsen:", err)
		os.Exit(2)
	}
	if err := c.perform(); err != nil {
		fmt.Fprintln(os.Stderr, "jepsen:", err)
		os.Exit(1)
	}
}

func (c *campaign) check() (err error) {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case c.seeds < 1 || c.parallel < 1 || c.Duration <= 0:
		return errors.New("the number of seeds, of runs at once, and the duration must be positive")
	case c.Namespaces && os.Geteuid() != 0:
		return errors.New("network namespaces need root; without them, the proxy injects the network's faults")
	}
	if _, err = jepsen.Select(c.Faults, c.Namespaces); err == nil {
		c.Dir, err = filepath.Abs(c.Dir)
	}
	return err
}

func (c *campaign) perform() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "rollcall-jepsen-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if c.builder, err = build.New(dir, c.race); err != nil {
		return err
	}
	fmt.Println("building; the first time, this recompiles the standard library")
	if c.mutants != "" {
		return c.hunt(ctx)
	}
	return c.survey(ctx)
}
