package server

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A call holds part of its stream's budget until its reply has been sent: its request's size, or
// what its reply may come to. A stream whose budget is used up is not read.
const (
	minCallBytes   = 4 << 10
	bulkyCallBytes = 512 << 10
	refusalBytes   = 512
	batchBudget    = rpc.MaxCallsInFlight * minCallBytes
)

// A batch is one Batch stream.
type batch struct {
	router *router
	visit  *visit
	stream pb.Cluster_BatchServer
	budget *semaphore.Weighted
	// running counts the calls whose handlers have not returned.
	running atomic.Int32

	mu      sync.Mutex
	replies []*pb.Reply
	owed    int64
	sending bool
}

// A frame is the time limit that the calls of one message share.
type frame struct {
	ctx    context.Context
	cancel context.CancelFunc
	calls  atomic.Int32
}

type job struct {
	batch  *batch
	frame  *frame
	call   *pb.Call
	weight int64
	method *method
	ticket ticket
}

func (s *clusterService) Batch(stream pb.Cluster_BatchServer) error {
	b := &batch{router: s.router, visit: visitOf(stream.Context()), stream: stream, budget: semaphore.NewWeighted(batchBudget)}
	// The stream must outlive the last reply. Once it is broken, its calls end at once.
	defer b.budget.Acquire(context.Background(), batchBudget) //nolint:errcheck // The context never ends.
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = b.start(request.Calls)
		}
		if err != nil {
			return err
		}
	}
}

func (b *batch) start(calls []*pb.Call) error {
	if len(calls) == 0 {
		return nil
	}
	if len(calls) > rpc.MaxCallsInFlight {
		return fault.TooLarge.Errorf("the message has %d calls, and the limit is %d", len(calls), rpc.MaxCallsInFlight)
	}
	f := &frame{}
	f.ctx, f.cancel = b.router.bound(b.stream.Context(), 0)
	f.calls.Store(1)
	defer f.release()
	var shed refusals
	for _, call := range calls {
		weight := min(max(int64(len(call.Request)), minCallBytes), batchBudget)
		m, p := b.router.methods[call.Method], policy{}
		if m != nil {
			p = m.policy
		}
		if p.bulky {
			weight = max(weight, bulkyCallBytes)
		}
		if err := b.budget.Acquire(b.stream.Context(), weight); err != nil {
			return err
		}
		ticket, refusal := b.router.node.door.ticketFor(p, len(call.Request), true)
		if refusal != nil {
			b.budget.Release(weight)
			shed.add(call.Id, refusal)
			continue
		}
		f.calls.Add(1)
		b.running.Add(1)
		b.router.workers.run(job{b, f, call, weight, m, ticket})
	}
	return b.refuse(shed.replies)
}

func (f *frame) release() {
	if f.calls.Add(-1) == 0 {
		f.cancel()
	}
}

// refusals are the replies to the calls of one message for which there was no room. They cost no
// goroutine, and share an encoded error.
type refusals struct {
	replies []*pb.Reply
	cause   *fault.Error
	encoded []byte
}

func (r *refusals) add(id uint64, cause *fault.Error) {
	if cause != r.cause {
		r.cause, r.encoded = cause, encodeError(cause)
	}
	r.replies = append(r.replies, &pb.Reply{Id: id, Error: r.encoded})
}

func (b *batch) refuse(replies []*pb.Reply) error {
	if len(replies) == 0 {
		return nil
	}
	weight := int64(len(replies)) * refusalBytes
	if err := b.budget.Acquire(b.stream.Context(), weight); err != nil {
		return err
	}
	b.router.node.metrics.CountRefusals(fault.Busy, len(replies))
	b.running.Add(1)
	b.reply(weight, replies...)
	return nil
}

func encodeError(err error) []byte {
	encoded, _ := proto.Marshal(fault.From(err).GRPCStatus().Proto()) // A status always encodes.
	return encoded
}

// bulk is what a reply counts for, in transit, while it waits. Small ones are not worth counting.
func bulk(reply *pb.Reply) int { return len(reply.Response) / minCallBytes * minCallBytes }

func (j job) run() {
	reply := &pb.Reply{Id: j.call.Id}
	response, err := j.invoke()
	if err == nil {
		reply.Response, err = proto.Marshal(response.(proto.Message))
	}
	if err != nil {
		reply.Error = encodeError(err)
	}
	j.frame.release()
	j.ticket.give()
	j.batch.visit.conn.Queue(bulk(reply))
	j.batch.reply(j.weight, reply)
}

func (j job) invoke() (any, error) {
	r, v, m, ctx := j.batch.router, j.batch.visit, j.method, j.frame.ctx
	if m == nil {
		return r.find(j.call.Method)
	}
	if err := rpc.CheckSize(len(j.call.Request)); err != nil {
		return nil, err
	}
	if m.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = r.bound(j.batch.stream.Context(), m.patience)
		defer cancel()
	}
	if j.call.Hops > 0 && v.caller.Level == auth.Node {
		ctx = rpc.WithOrigin(ctx, rpc.Origin{Hops: j.call.Hops, Actor: j.call.Actor})
	}
	decode := func(request any) error {
		if err := proto.Unmarshal(j.call.Request, request.(proto.Message)); err != nil {
			return fault.Invalid.Errorf("the request for %s cannot be decoded: %v", m.name, err)
		}
		return nil
	}
	return m.handler(m.service, ctx, decode, func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return r.serve(ctx, v, m, request, handler)
	})
}

// reply queues a reply. The call that finds nobody sending sends for all, so that a stream needs no
// goroutine of its own for that.
func (b *batch) reply(weight int64, ready ...*pb.Reply) {
	others := b.running.Add(-1) > 0
	b.mu.Lock()
	b.replies, b.owed = append(b.replies, ready...), b.owed+weight
	if b.sending {
		b.mu.Unlock()
		return
	}
	b.sending = true
	if others {
		b.mu.Unlock()
		runtime.Gosched() // Calls that are about to finish get into this message.
		b.mu.Lock()
	}
	for len(b.replies) > 0 {
		replies, owed := b.replies, b.owed
		b.replies, b.owed = nil, 0
		b.mu.Unlock()
		b.send(replies)
		b.budget.Release(owed)
		b.mu.Lock()
	}
	b.sending = false
	b.mu.Unlock()
}

func (b *batch) send(replies []*pb.Reply) {
	for len(replies) > 0 {
		count, bytes := 0, 0
		for ; count < len(replies) && bytes < rpc.FrameBytes; count++ {
			bytes += len(replies[count].Response) + len(replies[count].Error)
			b.visit.conn.Queue(-bulk(replies[count]))
		}
		_ = b.stream.Send(&pb.BatchResponse{Replies: replies[:count], Leader: b.router.node.elsewhere()}) // Recv reports a failure.
		replies = replies[count:]
	}
}

// maxIdleWorkers bounds the goroutines that wait for a job with their stacks already grown.
const maxIdleWorkers = 512

// workers runs jobs at once, on a waiting goroutine if there is one.
type workers struct {
	jobs chan job
	idle atomic.Int32
	all  sync.WaitGroup
}

func newWorkers() *workers { return &workers{jobs: make(chan job)} }

func (w *workers) run(j job) {
	select {
	case w.jobs <- j:
	default:
		w.all.Go(func() { w.work(j) })
	}
}

func (w *workers) work(j job) {
	for open := true; open; w.idle.Add(-1) {
		j.run()
		j, open = job{}, false
		if w.idle.Add(1) <= maxIdleWorkers {
			j, open = <-w.jobs
		}
	}
}

// close may be called only when no stream is left.
func (w *workers) close() {
	close(w.jobs)
	w.all.Wait()
}
