// Command bench measures Rollcall beside etcd and ZooKeeper. Run it with "make bench", on Linux.
//
// It starts a three-node cluster of each system in turn, on loopback with fsync on, and gives each
// the same jobs through its own Go client. A figure counts only after a check that the job was
// done. Everything that it starts ends with it.
//
// It exits with 1 if a measure could not be taken. A missed goal is a result, not a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

// generatorGCPercent keeps the load generator's collector from taking the servers' cores.
const generatorGCPercent = 400

type options struct {
	measures, systems []string
	// runs is 0 for each scenario's own number.
	runs  int
	phase time.Duration
	scale float64
	// bin holds the servers' binaries, their data while they run, and the results.
	bin, profiles, zookeeperJar string
}

func main() {
	debug.SetGCPercent(generatorGCPercent)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 2 && args[0] == hostCommand {
		return hostMembers(ctx, args[1])
	}
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	versions := map[string]string{}
	for _, name := range o.systems {
		if versions[name], err = systems[name].version(o); err != nil {
			return err
		}
	}
	began := time.Now()
	taken := runScenarios(ctx, o)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	r := newReport(o, taken)
	r.Machine, r.Versions, r.Date, r.Seconds = describeMachine(), versions, began.UTC().Format(time.DateOnly), int(time.Since(began).Seconds())
	r.print(os.Stdout)
	if err := r.save(o.bin); err != nil {
		return err
	}
	if len(r.Failures) > 0 {
		return fmt.Errorf("some figures are missing:\n  %s", strings.Join(r.Failures, "\n  "))
	}
	return nil
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	only := flags.String("only", "", "measures to take, separated by commas (default: all)")
	among := flags.String("systems", "", "systems to run, separated by commas (default: all)")
	flags.IntVar(&o.runs, "runs", 0, "fresh clusters of each system for each measure (default: 2 or 3, by measure)")
	flags.DurationVar(&o.phase, "phase", 2*time.Second, "how long a rate is measured; other phases are in proportion")
	flags.Float64Var(&o.scale, "scale", 1, "shrinks counts and warm-ups, to try the benchmark itself")
	flags.StringVar(&o.bin, "bin", "bin", "directory of the controller and etcd binaries, and for the results")
	flags.StringVar(&o.profiles, "profile", "", "directory for profiles of Rollcall's leader, a follower and the load generator")
	flags.StringVar(&o.zookeeperJar, "zookeeper-jar", "/usr/share/java/zookeeper.jar", "ZooKeeper's jar, as Debian packages it")
	_ = flags.Parse(args) // It exits on an error.
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; name measures with -only", flags.Arg(0))
	case o.runs < 0 || o.phase <= 0 || !(o.scale > 0 && o.scale <= 1):
		return o, errors.New("the runs and the phase must be above 0, and the scale above 0 and at most 1")
	}
	if o.measures, err = choose("measure", *only, measureNames()); err != nil {
		return o, err
	}
	if o.systems, err = choose("system", *among, []string{rollcallName, etcdName, zookeeperName}); err != nil {
		return o, err
	}
	o.bin, err = filepath.Abs(o.bin)
	return o, err
}

// choose returns the known names that the list holds, or all of them for an empty list.
func choose(kind, list string, known []string) ([]string, error) {
	chosen := strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " ")))
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q; choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(known, func(name string) bool { return len(chosen) > 0 && !slices.Contains(chosen, name) }), nil
}
