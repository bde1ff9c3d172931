// Package guard runs a command under a guardian: a second process that is the command's parent and
// holds its deadline. Whether the process that asked for the command is killed, frozen or only slow,
// the command's whole process group is killed by the deadline.
//
// The guardian has a session of its own, so nothing that is sent to its owner's process group reaches
// it or the command. A process that leaves the command's group, as a daemon does, is not guarded.
package guard

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Subcommand is the first argument with which this executable must call Serve.
const Subcommand = "guardian"

// The guardian reads orders from one inherited descriptor and writes reports to the next.
const (
	ordersFD = 3 + iota
	reportsFD
)

// An order does the things whose fields are set, in the order of the fields.
type order struct {
	// Deadline is when the group must be gone, by the machine's clock.
	Deadline time.Duration
	Start    *Command
	// Signal goes to the command alone, which may have its own way to tell its children.
	Signal syscall.Signal
	// SignalAll goes to the whole group. So does Stop, which also begins the grace.
	SignalAll syscall.Signal
	Stop      syscall.Signal
}

// A report gives the pid of a command that has started, or else the result of one that is over.
type report struct {
	Pid    int
	Result Result
}

// A Command is a program to run with the standard streams and the variables of this process.
type Command struct {
	Args []string
	// Env holds further variables.
	Env []string
	// Grace is the time between the request to stop and SIGKILL.
	Grace time.Duration
}

// A Result says how a command ended.
type Result struct {
	// Code is the exit code as a shell gives it: 128 plus the signal for a command that one ended.
	Code int
	// Expired says that the command was stopped, or never started, because its deadline was near.
	Expired bool
	// Failure says why the command could not be started or watched.
	Failure string
}

// The exit codes of a command that could not be run, as shells have them.
const (
	CodeCannotRun = 126
	CodeNotFound  = 127
	codeSignalled = 128
)

// clock reads the monotonic clock that all processes of the machine share. A deadline sent as a
// reading of it, unlike one sent as a time left, is not lengthened by a delay on the way.
func clock() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}

// onClock converts a deadline; the zero time stays zero. A pause between the two readings can only
// make the result earlier.
func onClock(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return 0
	}
	now := clock()
	return max(now+time.Until(deadline), 1)
}
