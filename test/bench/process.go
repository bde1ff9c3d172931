package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A process is a child, which the kernel kills if the benchmark dies.
type process struct {
	*os.Process
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "ROLLCALL_") || strings.HasPrefix(v, "ETCD_")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd.Process, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Every child ends by a signal.
		close(p.exited)
	}()
	return p, nil
}

// stop kills the process if it still runs, and waits until it is gone.
func (p *process) stop() {
	_ = p.Kill()
	<-p.exited
}

// cpu is the time that all its threads have run, in user and kernel mode.
func (p *process) cpu() (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(int32(^p.Pid<<3|2), &t) // The clock that clock_getcpuclockid(3) gives.
	return time.Duration(t.Nano()), err
}

// rss is its resident memory in MiB.
func (p *process) rss() (float64, error) {
	kib, err := strconv.ParseFloat(strings.TrimSuffix(p.status("VmRSS"), " kB"), 64)
	return kib / 1024, err
}

func (p *process) status(name string) string {
	return procField(fmt.Sprintf("/proc/%d/status", p.Pid), name)
}

// procField is field for a file, which has none if it cannot be read.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	return field(string(text), name)
}

// field returns the value of the first line of the form "name: value".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
