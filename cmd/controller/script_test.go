package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/rollcall/rollcall/internal/freeport"
)

const patience = 45 * time.Second

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"controller": main}) }

// TestScripts runs the scenarios in testdata. Each has free ports in $GRPC0.. and $HTTP0.., with
// client commands aimed at the first three, and these commands besides testscript's own:
//
//	start NAME COMMAND...      runs it in the background, into NAME.out and NAME.err, with its pid in $NAME
//	node NAME N ARGS...        starts "controller serve" on the N-th ports
//	signal SIGNAL PID
//	exits NAME CODE            waits for a background command
//	code CODE COMMAND...       runs it, and expects that exit code
//	[!] until REGEXP COMMAND...  repeats it until it succeeds with output that matches, or does not
//	capture NAME REGEXP FILE   sets a variable to the first group of the last match
//	gone PID                   waits until the process has ended
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			first := freeport.Block(t, 2*portsOfAKind)
			for i := range portsOfAKind {
				env.Setenv(fmt.Sprint("GRPC", i), fmt.Sprint(first+i))
				env.Setenv(fmt.Sprint("HTTP", i), fmt.Sprint(first+portsOfAKind+i))
			}
			env.Setenv("ROLLCALL_BOOTSTRAP_SERVERS", fmt.Sprintf("127.0.0.1:%d,127.0.0.1:%d,127.0.0.1:%d", first, first+1, first+2))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Values[jobsKey{}] = &jobs{env: env, byName: map[string]*job{}}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": start, "node": node, "signal": sendSignal, "exits": exits, "code": code, "until": until, "capture": capture, "gone": gone,
		},
	})
}

const portsOfAKind = 4

type jobsKey struct{}

type jobs struct {
	env    *testscript.Env
	byName map[string]*job
}

type job struct {
	*exec.Cmd
	done chan struct{}
}

func start(ts *testscript.TestScript, _ bool, args []string) {
	all, name := ts.Value(jobsKey{}).(*jobs), args[0]
	j := &job{exec.Command("sh", append([]string{"-c", `exec "$@" >"$0.out" 2>"$0.err"`}, args...)...), make(chan struct{})}
	j.Dir, j.Env = all.env.WorkDir, all.env.Vars
	ts.Check(j.Start())
	go func() { _ = j.Wait(); close(j.done) }()
	all.byName[name] = j
	ts.Setenv(name, fmt.Sprint(j.Process.Pid))
	ts.Defer(func() {
		_ = j.Process.Kill()
		<-j.done
		log, _ := os.ReadFile(ts.MkAbs(name + ".err"))
		ts.Logf("%s.err:\n%s", name, log)
	})
}

func node(ts *testscript.TestScript, _ bool, args []string) {
	start(ts, false, append([]string{args[0], "env", "ROLLCALL_BOOTSTRAP_SERVERS=", "controller", "serve", "--data-dir", args[0],
		"--listen", "127.0.0.1:" + ts.Getenv("GRPC"+args[1]), "--http-listen", "127.0.0.1:" + ts.Getenv("HTTP"+args[1])}, args[2:]...))
}

func number(ts *testscript.TestScript, text string) int {
	n, err := strconv.ParseUint(text, 10, 31)
	ts.Check(err)
	return int(n)
}

func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(syscall.Kill(number(ts, args[1]), unix.SignalNum("SIG"+args[0])))
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	j := ts.Value(jobsKey{}).(*jobs).byName[args[0]]
	select {
	case <-j.done:
	case <-time.After(patience):
		ts.Fatalf("it is still running")
	}
	if j.ProcessState.ExitCode() != number(ts, args[1]) {
		ts.Fatalf("it ended with %v", j.ProcessState)
	}
}

func code(ts *testscript.TestScript, _ bool, args []string) {
	got, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if got != number(ts, args[0]) {
		ts.Fatalf("the exit code is %d", got)
	}
}

func poll(ts *testscript.TestScript, done func() bool) {
	for late, pause := time.Now().Add(patience), 5*time.Millisecond; !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(late) {
			ts.Fatalf("it did not happen within %v", patience)
		}
		time.Sleep(pause)
	}
}

func until(ts *testscript.TestScript, negated bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	poll(ts, func() bool {
		return ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) != negated
	})
}

func capture(ts *testscript.TestScript, _ bool, args []string) {
	matches := regexp.MustCompile("(?m)"+args[1]).FindAllStringSubmatch(ts.ReadFile(args[2]), -1)
	if matches == nil {
		ts.Fatalf("nothing matches")
	}
	ts.Setenv(args[0], matches[len(matches)-1][1])
}

func gone(ts *testscript.TestScript, _ bool, args []string) {
	pid := number(ts, args[0])
	poll(ts, func() bool {
		// An orphan stays a zombie where the first process reaps none, as in some containers.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
	})
}
