//go:build linux

package jepsen

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	wire "github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

// callTimeout bounds one operation.
const callTimeout = time.Second

// errUnsure ends an operation that may yet take effect.
var errUnsure error = client.ErrUnknownOutcome.Errorf("no attempt was answered")

// refusal gives a plain gRPC error its reason.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	return wire.From(err)
}

// A workload starts processes, which run until the run's work ends.
type workload struct {
	start func(*run)
	// kinds are the operations of which some must succeed.
	kinds []history.Kind
}

var workloads []workload

// A process is one goroutine of a workload, and one client in the network's rules.
type process struct {
	*run
	dice
	name string
	// work is the run's, or a stint of it.
	work context.Context
	// node is the one that it talks to, or zero.
	node int32
}

func (r *run) process(name string) *process {
	return &process{run: r, dice: newDice(r.Seed, name), name: name, work: r.work}
}

// spawn starts a process.
func (r *run) spawn(name string, body func(*process)) {
	p := r.process(name)
	r.network.as(name)
	r.working.Go(func() { body(p) })
}

// spawnAt starts a process that talks to one node alone, whatever becomes of that.
func (r *run) spawnAt(n *node, name string, body func(*process, grpc.ClientConnInterface)) {
	r.spawn(fmt.Sprint(name, "-", n.ID), func(p *process) {
		conn := p.dial(n)
		defer conn.Close()
		p.node = n.ID
		body(p, conn)
	})
}

func (p *process) dial(n *node) *grpc.ClientConn {
	conn, err := rpc.Dial(n.Address, p.network.as(p.name))
	if err != nil {
		panic(err) // Only bad options fail, since nothing is dialled yet.
	}
	return conn
}

// connect returns a new Go client of all the nodes.
func (p *process) connect() *client.Client {
	c, err := client.New(p.addresses(), client.WithDialOptions(p.network.as(p.name)))
	if err != nil {
		panic(err) // The addresses are well formed.
	}
	return c
}

// every calls step with about the given pause in between, until the work ends. It slows down on a
// machine that does not keep up, which the load would otherwise keep from recovering.
func (p *process) every(pause time.Duration, step func()) {
	const backOff = 10
	for sleep.For(p.work, p.between(0, 2*pause*p.pace)+backOff*time.Duration(p.lag.Load())) {
		step()
	}
}

// do records an operation.
func (p *process) do(op history.Op, call func(context.Context, *history.Op) error) (history.Op, error) {
	ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
	defer cancel()
	op.Process, op.Node = p.name, p.node
	return p.Do(op, func(op *history.Op) error { return call(ctx, op) })
}

// value returns what nobody else writes.
func (p *process) value() string { return fmt.Sprint("v", p.values.Add(1)) }

// keyPeriod is how long a register is used, which keeps each one's history short.
const keyPeriod = 4 * time.Second

// key returns the register that is in use now, or now and then the one before.
func (p *process) key(prefix string) string {
	period := p.Now() / keyPeriod
	if period > 0 && p.oneIn(8) {
		period--
	}
	return fmt.Sprint(prefix, "/", int(period))
}

// mute cuts the process off from every node for a time, as a pause of its machine would.
func (p *process) mute(d time.Duration) {
	_, lift := p.network.impose([]rule{{from: p.name, to: harness.Anyone, effect: drop}})
	defer lift()
	sleep.For(p.work, d)
}
