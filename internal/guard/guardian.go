package guard

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// orderWait bounds the sending of an order. Only a guardian that is stuck makes one wait.
const orderWait = 10 * time.Second

// A Guardian is the owner's handle on a guardian process. It is safe for concurrent use, but runs
// one command at a time.
type Guardian struct {
	process *exec.Cmd
	reports <-chan report
	pipe    *os.File // The reports' pipe.

	mu      sync.Mutex
	orders  *os.File
	encoder *gob.Encoder
}

// New starts a guardian. That is done ahead of need, so that a command starts without delay.
func New() (*Guardian, error) {
	path, err := ownPath()
	if err != nil {
		return nil, fmt.Errorf("finding this program: %w", err)
	}
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOrders.Close()
	reports, theirReports, err := os.Pipe()
	if err != nil {
		orders.Close()
		return nil, err
	}
	defer theirReports.Close()
	process := &exec.Cmd{
		Path: path, Args: []string{os.Args[0], Subcommand},
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		ExtraFiles:  []*os.File{theirOrders, theirReports},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := process.Start(); err != nil {
		orders.Close()
		reports.Close()
		return nil, fmt.Errorf("starting the command's guardian: %w", err)
	}
	return &Guardian{process: process, orders: orders, encoder: gob.NewEncoder(orders), pipe: reports, reports: decodeAll[report](reports)}, nil
}

// Start runs the command. Unless the deadline is zero, its group gets SIGTERM one grace before the
// deadline and SIGKILL at it. The channel delivers one result, when the whole group is gone.
func (g *Guardian) Start(c Command, deadline time.Time) <-chan Result {
	g.send(order{Start: &c, Deadline: onClock(deadline)})
	done := make(chan Result, 1)
	go func() {
		pid := 0
		for r := range g.reports {
			if r.Pid == 0 {
				done <- r.Result
				return
			}
			pid = r.Pid
		}
		if pid != 0 {
			_ = syscall.Kill(-pid, syscall.SIGKILL) // It fails only if the group is gone.
		}
		done <- Result{Code: 1, Failure: "the command's guardian was killed, so the command was too"}
	}()
	return done
}

// Extend moves the deadline. A command that was asked to stop is not reprieved.
func (g *Guardian) Extend(deadline time.Time) { g.send(order{Deadline: onClock(deadline)}) }

// Signal passes a signal to the command alone.
func (g *Guardian) Signal(sig syscall.Signal) { g.send(order{Signal: sig}) }

// SignalAll passes a signal to the command's group.
func (g *Guardian) SignalAll(sig syscall.Signal) { g.send(order{SignalAll: sig}) }

// Stop sends the signal to the command's group, and SIGKILL after the grace or at the deadline.
func (g *Guardian) Stop(sig syscall.Signal) { g.send(order{Stop: sig}) }

func (g *Guardian) send(o order) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A guardian that was frozen is woken, and one that takes no orders is ended. Any other
	// failure here means that it is gone, which shows as the end of its reports.
	_ = g.process.Process.Signal(syscall.SIGCONT)
	_ = g.orders.SetWriteDeadline(time.Now().Add(orderWait))
	if g.encoder.Encode(o) != nil {
		_ = g.process.Process.Kill()
	}
}

// Close ends the guardian. The result of the last command must have been received.
func (g *Guardian) Close() {
	_ = g.process.Process.Kill()
	_ = g.process.Wait() // It reports the kill.
	g.orders.Close()
	g.pipe.Close()
}
