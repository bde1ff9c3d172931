//go:build linux

package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// shownLines is how much of each process's output a failed test prints.
	shownLines = 40
	// lingerTime is how long the output of a process that has exited is read from its children.
	lingerTime = 2 * time.Second
)

// A Command says what to run. The environment is the test's without ROLLCALL_ variables, plus Env.
type Command struct {
	// Name labels the process in the test's output, and in the rules of a Network.
	Name string
	Args []string
	Env  []string
	// Disk, if set, can hang the program's syncs.
	Disk *Disk
}

// A Process is a child. It is killed when the test ends, or if the test binary dies.
type Process struct {
	Name           string
	Stdout, Stderr Output

	t    testing.TB
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts any program.
func Start(t testing.TB, command Command) *Process {
	t.Helper()
	p, err := start(t, command)
	Must(t, err)
	return p
}

func start(t testing.TB, command Command) (*Process, error) {
	p := &Process{Name: command.Name, t: t, cmd: exec.Command(command.Args[0], command.Args[1:]...), done: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROLLCALL_") })
	p.cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, command.Env)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = &p.Stdout, &p.Stderr, lingerTime
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go p.run(command.Disk, started)
	if err := <-started; err != nil {
		return nil, err
	}
	artifacts := t.ArtifactDir()
	t.Cleanup(func() {
		p.Kill()
		p.report(artifacts)
	})
	return p, nil
}

// run starts the process and waits for it, on a thread that serves nothing else and ends with it.
// Linux sends the parent-death signal when the thread that forked ends.
func (p *Process) run(disk *Disk, started chan<- error) {
	runtime.LockOSThread()
	defer close(p.done)
	if disk != nil {
		listener, err := filterSyncs()
		if err != nil {
			started <- fmt.Errorf("install a seccomp filter: %w", err)
			return
		}
		go disk.serve(listener, p.done)
	}
	err := p.cmd.Start()
	if started <- err; err == nil {
		_ = p.cmd.Wait() // The outcome is in ProcessState.
	}
}

func (p *Process) report(artifacts string) {
	lines := slices.Concat(p.Stdout.Lines(), p.Stderr.Lines())
	slices.SortStableFunc(lines, func(a, b Line) int { return a.At.Compare(b.At) })
	const stamp = "15:04:05.000 "
	if crash := slices.IndexFunc(lines, isCrash); crash >= 0 {
		p.t.Errorf("%s crashed or raced:\n%s", p.Name, joinLines(lines[crash:min(len(lines), crash+3*shownLines)], ""))
	}
	if !p.t.Failed() || len(lines) == 0 {
		return
	}
	p.t.Logf("%s (pid %d, %v):\n%s", p.Name, p.PID(), p.cmd.ProcessState, joinLines(lines[max(0, len(lines)-shownLines):], stamp))
	file := filepath.Join(artifacts, fmt.Sprintf("%s-%d.log", p.Name, p.PID()))
	if err := os.WriteFile(file, []byte(joinLines(lines, stamp)), 0o644); err != nil {
		p.t.Log(err)
	}
}

func isCrash(line Line) bool {
	return strings.HasPrefix(line.Text, "panic: ") || strings.HasPrefix(line.Text, "fatal error: ") ||
		strings.Contains(line.Text, "WARNING: DATA RACE") || strings.Contains(line.Text, "http: panic serving")
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when the process has exited and its output is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has not exited yet. A paused one is running.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It fails only for a process that is gone.
}

// Kill is "kill -9", and waits until the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Term sends SIGTERM, and returns the exit code.
func (p *Process) Term() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Pause sends SIGSTOP, and waits up to a second for it to work: a process runs on until each of its threads has taken it.
func (p *Process) Pause() {
	p.Signal(syscall.SIGSTOP)
	for deadline := time.Now().Add(time.Second); p.Running() && time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
		var stopped unix.Siginfo
		if unix.Waitid(unix.P_PID, p.PID(), &stopped, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && stopped.Signo != 0 {
			return
		}
	}
}

// Resume sends SIGCONT.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Wait returns the exit code, which is -1 after a signal. A process that is still there after
// Patience fails the test, and is made to print its goroutines.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Errorf("%s did not exit within %v", p.Name, Patience)
		p.Signal(syscall.SIGABRT)
		time.AfterFunc(lingerTime, p.Kill)
		<-p.done
	}
	return p.cmd.ProcessState.ExitCode()
}

// AwaitLog waits for a line on stderr that contains all the words.
func (p *Process) AwaitLog(words ...string) Line {
	p.t.Helper()
	return p.awaitLine(&p.Stderr, words)
}

// AwaitOutput waits for a line on stdout that contains all the words.
func (p *Process) AwaitOutput(words ...string) Line {
	p.t.Helper()
	return p.awaitLine(&p.Stdout, words)
}

func (p *Process) awaitLine(output *Output, words []string) (line Line) {
	p.t.Helper()
	Await(p.t, fmt.Sprintf("%s to print %q", p.Name, words), func() (found bool) {
		running := p.Running()
		if line, found = output.Find(words...); !found && !running {
			p.t.Fatalf("%s exited without printing %q", p.Name, words)
		}
		return found
	})
	return line
}

// RSS returns the resident memory in bytes.
func (p *Process) RSS() int {
	p.t.Helper()
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID()))
	Must(p.t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	Must(p.t, err)
	return resident * os.Getpagesize()
}

// A Result is what a finished command left.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Result waits for the process.
func (p *Process) Result() Result {
	p.t.Helper()
	return Result{p.Wait(), p.Stdout.String(), p.Stderr.String()}
}

// CLI runs the controller with the arguments, to its end.
func CLI(t testing.TB, args ...string) Result {
	t.Helper()
	return Start(t, Command{Name: "cli", Args: append([]string{binary}, args...)}).Result()
}
