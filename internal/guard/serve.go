package guard

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	// tick is how often the clock and the group are looked at while the group is being stopped.
	tick = 2 * time.Millisecond
	// reapWait bounds the wait for a killed group to vanish. What is left then can run no more.
	reapWait = 500 * time.Millisecond
	// forever stands for no deadline.
	forever = time.Duration(1 << 62)
)

// Serve is the guardian process. It runs the commands that its owner orders, one at a time, and
// returns when the owner is gone and the last command is too.
func Serve() error {
	runtime.LockOSThread() // Linux ties the parent-death signal to the thread that forked.
	syscall.CloseOnExec(ordersFD)
	syscall.CloseOnExec(reportsFD)
	if err := adoptOrphans(); err != nil {
		return fmt.Errorf("adopting orphans: %w", err)
	}
	// Signals that are sent by name, or to a whole service, are the owner's to act on. They are
	// caught and not ignored, because a command would inherit the ignoring.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)

	orders := decodeAll[order](os.NewFile(ordersFD, "orders"))
	reports := gob.NewEncoder(os.NewFile(reportsFD, "reports"))
	for o := range orders {
		if o.Start == nil {
			continue // It was meant for a command that is over.
		}
		g := &group{grace: o.Start.Grace, deadline: forever, killAt: forever}
		g.obey(order{Deadline: o.Deadline})
		if g.start(o.Start) {
			_ = reports.Encode(report{Pid: g.pid}) // A lost owner shows as the end of its orders.
			g.watch(orders, children)
		}
		_ = reports.Encode(report{Result: g.result})
	}
	return nil
}

// decodeAll delivers the messages of a pipe until it ends. The receiver must drain the channel.
func decodeAll[M any](r io.Reader) <-chan M {
	messages := make(chan M)
	go func() {
		defer close(messages)
		for decoder := gob.NewDecoder(r); ; {
			var m M
			if decoder.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

// A group is a command and its descendants. Its times are readings of the machine's clock.
type group struct {
	pid      int
	grace    time.Duration
	deadline time.Duration
	killAt   time.Duration // Forever until the group is asked to stop.
	exited   bool          // The command itself has, though others of its group may remain.
	result   Result
}

func (g *group) start(c *Command) bool {
	if clock() >= g.deadline-g.grace {
		g.result.Expired = true
		return false
	}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), c.Env...), commandAttributes()
	if err := cmd.Start(); err != nil {
		g.result = Result{Code: CodeCannotRun, Failure: err.Error()}
		return false
	}
	g.pid = cmd.Process.Pid
	_ = cmd.Process.Release() // It is reaped with the orphans.
	return true
}

// watch returns when the whole group is gone.
func (g *group) watch(orders <-chan order, children <-chan os.Signal) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case o, ok := <-orders:
			if !ok {
				orders = nil
				g.stop(syscall.SIGTERM)
			}
			g.obey(o)
		case <-children:
			g.reap()
		case <-timer.C:
		}
		now := clock()
		switch {
		case g.exited && (syscall.Kill(-g.pid, 0) != nil || now >= g.killAt+reapWait):
			return
		case g.killAt != forever:
		case g.exited:
			g.stop(syscall.SIGTERM)
		case now >= g.deadline-g.grace:
			g.result.Expired = true
			g.stop(syscall.SIGTERM)
		default:
			timer.Reset(g.deadline - g.grace - now)
			continue
		}
		if now >= min(g.killAt, g.deadline) {
			_ = syscall.Kill(-g.pid, syscall.SIGKILL) // It fails only if the group is gone.
		}
		timer.Reset(tick)
	}
}

func (g *group) obey(o order) {
	if o.Deadline != 0 {
		g.deadline = o.Deadline
	}
	if o.Signal != 0 && !g.exited {
		_ = syscall.Kill(g.pid, o.Signal) // Until it is reaped, the pid is the command's.
	}
	if o.SignalAll != 0 {
		_ = syscall.Kill(-g.pid, o.SignalAll) // It fails only if the group is gone.
	}
	if o.Stop != 0 {
		g.stop(o.Stop)
	}
}

// stop asks the group to stop, once.
func (g *group) stop(sig syscall.Signal) {
	if g.killAt == forever {
		g.killAt = clock() + g.grace
		_ = syscall.Kill(-g.pid, sig) // It fails only if the group is gone.
	}
}

func (g *group) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if pid == g.pid {
			g.exited, g.result.Code = true, status.ExitStatus()
			if status.Signaled() {
				g.result.Code = codeSignalled + int(status.Signal())
			}
		}
	}
}
