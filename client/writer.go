package client

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A job is one caller's write: a function, or else a small change of items, which may share a
// request with its neighbours.
type job struct {
	run   func(*writer) error
	put   []*pb.Item
	drop  []string
	bytes int
	// anyEpoch runs the job even if the epoch is over, and firm even if its caller has gone.
	anyEpoch, firm bool
	// sent marks a job that has been sent once, and so does not wait in the queue for a route.
	sent bool

	done chan struct{}
	err  error
}

func (j *job) settle(err error) {
	j.err = err
	close(j.done)
}

// A writer makes a member's writes, one numbered request at a time, and remembers what a new epoch
// must be told. It has a goroutine only while it has work, and an idle one lets a caller stand in for
// that. Its queue holds one job for each blocked caller and each resignation.
type writer struct {
	member *Membership
	wake   chan struct{}
	// refusal is why the member has no epoch, if the cluster has said.
	refusal atomic.Pointer[fault.Error]

	mu    sync.Mutex
	queue []*job
	// running is set while the goroutine runs, or a caller stands in for it.
	running bool

	// These belong to whoever runs. They hold only what was acknowledged.
	sequence uint64
	// unsure is set if a caller has sent the next write, and it may have taken effect.
	unsure          bool
	ready, draining bool
	items           map[string]string
	// dormant is set while the cluster holds items of an earlier epoch.
	dormant bool
	// owing is set while the epoch lacks some of the items, which are offered again at retryAt.
	owing   bool
	retryAt time.Time
}

func (w *writer) init(m *Membership) {
	w.member, w.wake, w.ready = m, make(chan struct{}, 1), !m.member.NotReady
}

// do blocks until the job is done or ctx ends.
func (w *writer) do(ctx context.Context, j *job) error {
	if ctx.Err() != nil && !j.firm {
		return fault.From(ctx.Err())
	}
	if r := w.standIn(j); r == nil {
		w.submit(j)
	} else if err := w.attempt(ctx, r, j); err == nil {
		w.stepAside(nil)
		return nil
	} else {
		j = resumption(j, fault.From(err))
		w.stepAside(j)
	}
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
	}
	w.mu.Lock()
	i := slices.Index(w.queue, j)
	dropped := i >= 0 && !j.firm
	if dropped {
		w.queue = slices.Delete(w.queue, i, i+1)
	}
	w.mu.Unlock()
	switch refusal := w.refusal.Load(); {
	case dropped && refusal != nil:
		return because(refusal, ctx.Err())
	case dropped:
		return w.member.client.gaveUp(ctx)
	}
	return because(errUnsure, w.member.client.finder.interrupted(ctx, call{}, nil))
}

// standIn makes the caller the one who runs, and returns the route, if the writer is idle and the job
// is no more than one request.
func (w *writer) standIn(j *job) *route {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.member.client.finder.current.Load()
	if r == nil || j.run != nil || w.running || w.dormant || w.member.epoch.Load().ctx.Err() != nil {
		return nil
	}
	w.running = true
	return r
}

// attempt sends a job's request once.
func (w *writer) attempt(ctx context.Context, r *route, j *job) error {
	m := w.member
	return w.announce(j.put, j.drop, func(method string, response writeResponse, request func(stamp) proto.Message) error {
		w.sequence++
		err := r.invoke(ctx, call{method: method, response: response, over: m.ctx.Done(),
			request: request(stamp{m.ID(), m.incarnation, m.Epoch(), w.sequence})})
		if err == nil {
			m.wrote(response.GetRevision())
		}
		return err
	})
}

// resumption returns the job that carries a failed attempt through. It must come next, and in the
// same epoch, to have the same number.
func resumption(j *job, why *fault.Error) *job {
	return &job{anyEpoch: true, firm: true, sent: true, done: make(chan struct{}), run: func(w *writer) error {
		sleep.For(w.member.ctx, respite(why))
		w.sequence, w.unsure = w.sequence-1, !why.NotApplied()
		return w.announce(j.put, j.drop, w.write)
	}}
}

// stepAside leaves the goroutine the jobs that have come meanwhile, after the first if that is not nil.
func (w *writer) stepAside(first *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running = false; first != nil {
		w.queue = slices.Insert(w.queue, 0, first)
	}
	w.start()
}

func (w *writer) submit(j *job) {
	j.done = make(chan struct{})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, j)
	w.start()
}

// start has the queue worked on, or fails its jobs if the membership is over. It needs the mutex.
func (w *writer) start() {
	switch {
	case len(w.queue) == 0:
	case w.running:
		signal(w.wake)
	case w.member.Err() == nil && w.member.client.tasks.start(w.run):
		w.running = true
	default:
		settleAll(w.queue, w.member.ended())
		w.queue = nil
	}
}

// ended is Err for a caller that has seen the membership or its Client end.
func (m *Membership) ended() error {
	<-m.ctx.Done()
	return m.Err()
}

func (w *writer) run() {
	for m := w.member; ; {
		w.drain()
		owing := w.owing && m.ctx.Err() == nil
		w.mu.Lock()
		w.running = owing || len(w.queue) > 0
		running := w.running
		w.mu.Unlock()
		if !running {
			return
		}
		if owing {
			select {
			case <-w.wake:
			case <-time.After(time.Until(w.retryAt)):
				w.retryItems()
			case <-m.ctx.Done():
			}
		}
	}
}

// drain does all the jobs. They stay in the queue, where a caller can take its own back, until
// there is somewhere to send them.
func (w *writer) drain() {
	for m := w.member; ; {
		w.mu.Lock()
		if len(w.queue) == 0 {
			w.mu.Unlock()
			return
		}
		next := w.queue[0]
		w.mu.Unlock()
		var err error
		if !next.anyEpoch {
			err = w.revive()
		}
		if err == nil && !next.sent {
			_, err = m.client.finder.await(m.ctx)
		}
		if m.ctx.Err() != nil {
			err = m.Err()
		}
		switch jobs := w.take(); {
		case err != nil:
			settleAll(jobs, err)
		case len(jobs) == 1 && jobs[0].run != nil:
			jobs[0].settle(jobs[0].run(w))
		case len(jobs) > 0:
			if w.announceTogether(jobs); len(jobs) > 1 {
				runtime.Gosched() // Callers that come straight back get into the next request.
			}
		}
	}
}

func settleAll(jobs []*job, err error) {
	for _, j := range jobs {
		j.settle(err)
	}
}

// take removes the next job from the queue, with those that can share its request.
func (w *writer) take() []*job {
	w.mu.Lock()
	defer w.mu.Unlock()
	jobs := slices.Clone(w.queue[:sharing(w.queue)])
	w.queue = slices.Delete(w.queue, 0, len(jobs))
	return jobs
}

// A stamp is what each of a member's writes begins with.
type stamp struct {
	id, incarnation string
	epoch, sequence uint64
}

type writeResponse interface{ GetRevision() uint64 }

// A sender is writer.send or writer.write.
type sender func(method string, response writeResponse, request func(stamp) proto.Message) error

// send makes one write in the present epoch, and keeps at it until the cluster has answered or the
// membership is over.
func (w *writer) send(method string, response writeResponse, request func(stamp) proto.Message) error {
	m, e := w.member, w.member.epoch.Load()
	w.sequence++
	err := m.client.finder.invoke(m.ctx, call{method: method, response: response, patient: true, unsure: w.unsure,
		request: request(stamp{m.ID(), m.incarnation, e.number, w.sequence})})
	w.unsure = false
	if err == nil {
		m.wrote(response.GetRevision())
		return nil
	}
	if m.refused(e, err); m.ctx.Err() != nil {
		return m.Err()
	}
	return err
}

// write is send for a write that still holds in a new epoch.
func (w *writer) write(method string, response writeResponse, request func(stamp) proto.Message) error {
	for {
		if err := w.send(method, response, request); !epochOver(err) {
			return err
		}
		if err := w.revive(); err != nil {
			return err
		}
	}
}
