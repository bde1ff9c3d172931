package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// hostCommand makes this program a host: a process that holds members, so that they can really die.
const hostCommand = "host-members"

// hosting is a host's orders. Each member has a client of its own.
type hosting struct {
	System       string
	Target       target
	Set          string
	First, Count int
}

// answeredBeats counts the answers that this process's Rollcall members have had.
var answeredBeats atomic.Int64

// hostMembers prints answeredBeats when its members have joined, and again for each line of input.
// At the end of its input, it prints when it last sent anything, and kills itself.
func hostMembers(ctx context.Context, orders string) error {
	var h hosting
	if err := json.Unmarshal([]byte(orders), &h); err != nil {
		return err
	}
	lastSent = new(atomic.Int64)
	err := each(h.Count, setupWidth, func(i int) error {
		c, err := systems[h.System].dial(ctx, h.Target)
		if err != nil {
			return err
		}
		return c.join(ctx, owner{h.Set, h.First + i})
	})
	if err != nil {
		return err
	}
	for input, more := bufio.NewScanner(os.Stdin), true; more; more = input.Scan() {
		fmt.Println(answeredBeats.Load())
	}
	fmt.Println(lastSent.Load())
	return syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

type host struct {
	*process
	input io.WriteCloser
	// numbers has what it prints.
	numbers chan int64
}

// startHost returns when the members have joined.
func (t *trial) startHost(set string, first, count int, on terms) (*host, error) {
	to := t.target()
	to.Terms = on
	orders, err := json.Marshal(hosting{t.System, to, set, first, count})
	if err != nil {
		return nil, err
	}
	output, printed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	h := &host{numbers: make(chan int64, 2)}
	go h.listen(output)
	cmd := exec.Command("/proc/self/exe", hostCommand, string(orders))
	cmd.Stdout, cmd.Stderr = printed, os.Stderr
	if h.input, err = cmd.StdinPipe(); err == nil {
		h.process, err = startProcess(cmd)
	}
	if printed.Close(); err != nil {
		return nil, err
	}
	if _, ok := receive(t.ctx, h.numbers); !ok {
		h.stop()
		return nil, errors.New("the members did not join")
	}
	return h, nil
}

func (h *host) listen(output io.ReadCloser) {
	defer close(h.numbers)
	defer output.Close()
	for lines := bufio.NewReader(output); ; {
		var number int64
		if _, err := fmt.Fscanln(lines, &number); err != nil {
			return
		}
		h.numbers <- number
	}
}

// die has the host kill itself, and returns when the last of its members last beat.
func (h *host) die(ctx context.Context) (time.Time, error) {
	h.input.Close()
	lastBeat, ok := receive(ctx, h.numbers)
	if !ok {
		return time.Time{}, errHostGone
	}
	return time.Unix(0, lastBeat), nil
}

func (h *host) answered(ctx context.Context) (float64, error) {
	fmt.Fprintln(h.input)
	count, ok := receive(ctx, h.numbers)
	if !ok {
		return 0, errHostGone
	}
	return float64(count), nil
}

var errHostGone = errors.New("the members' process ended before its time")
