package dev

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/internal/config"
)

// stopWait is how long children have to stop before they are killed.
const stopWait = 5 * time.Second

// A child is a node or a sample member.
type child struct {
	name, log string
	args      []string
	// cmd is its latest run, and up says that the end of that has not been seen.
	cmd *exec.Cmd
	up  bool
}

// A family starts and stops children. It belongs to one goroutine.
type family struct {
	program string
	// exits has room for every child, and delivers each that has ended.
	exits chan *child
}

func (f *family) start(c *child) error {
	log, err := os.OpenFile(c.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(f.program, append(slices.Clone(c.args), "--"+LifelineFlag)...)
	cmd.Stdout, cmd.Stderr = log, log
	// Variables meant for another cluster must not reach this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, config.VariablePrefix) })
	// Ctrl-C must not reach the children, so that members can leave before the nodes stop.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := cmd.StdinPipe(); err != nil { // The lifeline, which cmd holds until Wait.
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", c.name, err)
	}
	c.cmd, c.up = cmd, true
	go func() {
		_ = cmd.Wait() // ProcessState tells how it ended.
		f.exits <- c
	}()
	return nil
}

// startAll starts those of the children that are down, and returns them.
func (f *family) startAll(children []*child) (started []*child, err error) {
	for _, c := range children {
		if !c.up {
			if err := f.start(c); err != nil {
				return started, err
			}
			started = append(started, c)
		}
	}
	return started, nil
}

// stop returns when all of the children have ended, frozen ones too.
func (f *family) stop(children []*child) {
	signal := func(sig syscall.Signal) {
		for _, c := range children {
			if c.up {
				_ = c.cmd.Process.Signal(sig) // It fails only if the child has ended.
			}
		}
	}
	signal(syscall.SIGTERM)
	signal(syscall.SIGCONT)
	for late := time.After(stopWait); slices.ContainsFunc(children, func(c *child) bool { return c.up }); {
		select {
		case c := <-f.exits:
			c.up = false
		case <-late:
			signal(syscall.SIGKILL)
		}
	}
}

// ending says how the child's latest run ended, with its last words if it failed.
func (c *child) ending() string {
	text := fmt.Sprintf("%s (pid %d) has ended (%v)", c.name, c.cmd.Process.Pid, c.cmd.ProcessState)
	if log, err := os.ReadFile(c.log); err == nil && c.cmd.ProcessState.ExitCode() > 0 {
		lines := strings.TrimSpace(string(log))
		text += ": " + lines[strings.LastIndexByte(lines, '\n')+1:]
	}
	return text
}
