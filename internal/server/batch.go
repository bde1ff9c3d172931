package server

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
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

// maxQuickReads is how many reads share a job.
const maxQuickReads = 128

// A batch is one Batch stream.
type batch struct {
	router *router
	visit  *visit
	stream pb.Cluster_BatchServer
	budget *semaphore.Weighted
	// running counts the jobs that have not replied.
	running atomic.Int32

	mu      sync.Mutex
	replies []*pb.Reply
	owed    int64
	sending bool
}

// A frame is what the calls of one message share.
type frame struct {
	batch  *batch
	ctx    context.Context
	cancel context.CancelFunc
	jobs   atomic.Int32
}

// A job is calls that one goroutine runs in turn, and answers together.
type job struct {
	frame *frame
	calls []batchCall
}

type batchCall struct {
	wire    *pb.Call
	method  *method
	request rpc.Message
	weight  int64
	ticket  ticket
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
	f := &frame{batch: b}
	f.ctx, f.cancel = b.router.node.bound(b.stream.Context(), 0)
	f.jobs.Store(1)
	defer f.release()
	var quick []batchCall
	beginQuick := func() {
		f.begin(quick)
		quick = nil
	}
	var shed refusals
	for i, call := range calls {
		weight := min(max(int64(len(call.Request)), minCallBytes), batchBudget)
		m, p := b.router.methods[call.Method], policy{}
		if m != nil {
			p = m.policy
		}
		if p.bulky {
			weight = max(weight, bulkyCallBytes)
		}
		if !b.budget.TryAcquire(weight) {
			beginQuick() // They hold part of the budget.
			if err := b.budget.Acquire(b.stream.Context(), weight); err != nil {
				return err
			}
		}
		ticket, refusal := b.router.node.door.ticketFor(p, len(call.Request), true)
		if refusal != nil {
			b.budget.Release(weight)
			shed.add(call.Id, refusal)
			continue
		}
		c := batchCall{wire: call, method: m, request: quickRead(m, call), weight: weight, ticket: ticket}
		if c.request == nil {
			f.begin([]batchCall{c})
			continue
		}
		if quick == nil {
			quick = make([]batchCall, 0, min(len(calls)-i, maxQuickReads))
		}
		if quick = append(quick, c); len(quick) == cap(quick) {
			beginQuick()
		}
	}
	beginQuick()
	return b.refuse(shed.replies)
}

// quickRead returns the request of a call that can share a job with others of its kind, or nil. A
// stale read must not wait for their barrier.
func quickRead(m *method, call *pb.Call) rpc.Message {
	if m == nil || !m.quick {
		return nil
	}
	request, err := m.decode(call.Request)
	if read, ok := request.(interface{ GetStale() bool }); err != nil || ok && read.GetStale() {
		return nil
	}
	return request
}

func (m *method) decode(encoded []byte) (rpc.Message, error) {
	if err := rpc.CheckSize(len(encoded)); err != nil {
		return nil, err
	}
	request := m.request.New().Interface().(rpc.Message)
	if err := rpc.Decode(encoded, request); err != nil {
		return nil, fault.Invalid.Errorf("the request for %s cannot be decoded: %v", m.name, err)
	}
	return request, nil
}

func (f *frame) begin(calls []batchCall) {
	if len(calls) > 0 {
		f.jobs.Add(1)
		f.batch.running.Add(1)
		f.batch.router.workers.run(job{f, calls})
	}
}

func (f *frame) release() {
	if f.jobs.Add(-1) == 0 {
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
	if b.visit.peer {
		return nil
	}
	return b.router.node.door.refusals.WaitN(b.stream.Context(), len(replies))
}

func encodeError(err error) []byte {
	encoded, _ := proto.Marshal(fault.From(err).GRPCStatus().Proto()) // A status always encodes.
	return encoded
}

// bulk is what a reply counts for, in transit, while it waits. Small ones are not worth counting.
func bulk(reply *pb.Reply) int { return len(reply.Response) / minCallBytes * minCallBytes }

func (j job) run() {
	b, ctx, weight := j.frame.batch, j.frame.ctx, int64(0)
	if len(j.calls) > 1 {
		ctx = sharingBarrier(ctx)
	}
	replies, slab := make([]*pb.Reply, len(j.calls)), make([]pb.Reply, len(j.calls))
	for i := range j.calls {
		c, reply := &j.calls[i], &slab[i]
		response, err := b.invoke(ctx, c)
		if reply.Id = c.wire.Id; err == nil {
			reply.Response, err = response.(rpc.Message).MarshalVT()
		}
		if err != nil {
			reply.Error = encodeError(err)
		}
		c.ticket.give()
		b.visit.conn.Queue(bulk(reply))
		replies[i], weight = reply, weight+c.weight
	}
	j.frame.release()
	b.reply(weight, replies...)
}

func (b *batch) invoke(ctx context.Context, c *batchCall) (_ any, err error) {
	r, m := b.router, c.method
	if m == nil {
		return r.find(c.wire.Method)
	}
	if c.request == nil {
		if c.request, err = m.decode(c.wire.Request); err != nil {
			return nil, err
		}
	}
	if bytes := len(c.wire.Request); m.patience > 0 || bytes > minCallBytes {
		var cancel context.CancelFunc
		ctx, cancel = r.node.boundCall(b.stream.Context(), m, bytes)
		defer cancel()
	}
	if c.wire.Hops > 0 && b.visit.caller.Level == auth.Node {
		ctx = rpc.WithOrigin(ctx, rpc.Origin{Hops: c.wire.Hops, Actor: c.wire.Actor})
	}
	return r.serve(ctx, b.visit, m, c.request)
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
