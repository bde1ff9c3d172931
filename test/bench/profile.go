package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"
)

// profiled runs the timed part of a measure. If profiles of Rollcall are wanted, it saves the load
// generator's, and the nodes' for the expected time in whole seconds, followed by their heaps.
func (t *trial) profiled(measure string, expected time.Duration, timed func() error) error {
	if t.profiles == "" || t.peer() {
		return timed()
	}
	if err := os.MkdirAll(t.profiles, 0o755); err != nil {
		return err
	}
	path := func(part string) string { return filepath.Join(t.profiles, measure+"."+part+".pprof") }
	own, err := os.Create(path("generator"))
	if err != nil {
		return err
	}
	defer own.Close()
	if err := pprof.StartCPUProfile(own); err != nil {
		return err
	}
	save := func(n *node, profile, part string) error {
		body, err := get(t.ctx, n.spare[0], "/debug/pprof/"+profile)
		if err != nil {
			return err
		}
		return os.WriteFile(path(part), body, 0o644)
	}
	nodes := map[string]*node{"leader": t.head, "follower": t.others(t.head)[0]}
	var saving errgroup.Group
	for role, n := range nodes {
		saving.Go(func() error { return save(n, fmt.Sprint("profile?seconds=", math.Ceil(expected.Seconds())), role) })
	}
	err = timed()
	pprof.StopCPUProfile()
	err = errors.Join(err, saving.Wait())
	for role, n := range nodes {
		err = errors.Join(err, save(n, "heap", role+"-heap"))
	}
	return err
}
