package rpc

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// MaxCallsInFlight bounds the unanswered calls on one Batch stream, on both ends.
	MaxCallsInFlight = 4096
	// FrameBytes is the size at which a message on a Batch stream takes no further call or reply.
	FrameBytes = 32 << 10
	// maxSpareBytes is the largest request whose memory serves a later call.
	maxSpareBytes = 4 << 10
	// idleTime is how long a stream stays open without a call. Most members only beat, and each
	// open stream costs the leader a goroutine.
	idleTime = 500 * time.Millisecond
	// loneIdleTime takes its place until the stream has carried a second message.
	loneIdleTime = 10 * time.Millisecond
)

// A Pipe is a connection whose unary calls share one Batch stream, so that concurrent calls share
// messages; beats and other vital calls share a second. Streaming calls pass straight through. A stream
// is opened by the first call, and again by the first call after it broke or fell idle.
// A Pipe is safe for concurrent use.
//
// Errors are *fault.Error. A call that never left has the reason Unreachable; one that was cut
// off has UnknownOutcome. A Pipe never sends a call twice.
type Pipe struct {
	grpc.ClientConnInterface
	onHint func(*pb.LeaderHint)
	ctx    context.Context
	cancel context.CancelFunc
	slots  chan struct{}
	wake   chan struct{}
	wg     sync.WaitGroup
	// spare holds calls that were answered.
	spare sync.Pool
	// vital carries the calls that a flood of others must not hold up. It has none itself.
	vital *Pipe

	mu      sync.Mutex
	running bool
	lastID  uint64
	queue   []*call
	sent    map[uint64]*call
}

type call struct {
	wire      pb.Call
	abandoned bool
	// done gets one value, after reply or err is set.
	done  chan struct{}
	reply *pb.Reply
	err   error
}

// NewPipe returns a Pipe over conn, which it does not own. If onHint is not nil, it is told, and
// must not block, whenever a node that is not the leader answers.
func NewPipe(conn grpc.ClientConnInterface, onHint func(*pb.LeaderHint)) *Pipe {
	p := newPipe(conn, onHint)
	p.vital = newPipe(conn, onHint)
	return p
}

func newPipe(conn grpc.ClientConnInterface, onHint func(*pb.LeaderHint)) *Pipe {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pipe{ClientConnInterface: conn, onHint: onHint, ctx: ctx, cancel: cancel,
		slots: make(chan struct{}, MaxCallsInFlight), wake: make(chan struct{}, 1), sent: map[uint64]*call{},
		spare: sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1)} }}}
}

// Close fails the calls in flight and all later ones, and waits for the Pipe's goroutines.
func (p *Pipe) Close() {
	if p.vital != nil {
		p.vital.Close()
	}
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.wg.Wait()
}

// Invoke makes one call. Call options have no effect.
func (p *Pipe) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	return p.InvokeUntil(ctx, nil, method, request, response)
}

// InvokeUntil is Invoke for a call that is also given up when a channel is closed.
func (p *Pipe) InvokeUntil(ctx context.Context, over <-chan struct{}, method string, request, response any) error {
	origin := OriginOf(ctx)
	if origin.Vital || method == pb.Members_Heartbeat_FullMethodName {
		p = p.vital
	}
	c := p.spare.Get().(*call)
	c.wire.Method, c.wire.Hops, c.wire.Actor = method, origin.Hops, origin.Actor
	body, err := Append(c.wire.Request[:0], request.(proto.Message))
	if err != nil {
		return fault.Invalid.Errorf("the request cannot be encoded: %v", err)
	}
	if err := CheckSize(len(body)); err != nil {
		return err
	}
	c.wire.Request = body
	if err := ctx.Err(); err != nil {
		return fault.From(err)
	}
	select {
	case p.slots <- struct{}{}:
	default:
		select {
		case p.slots <- struct{}{}:
		case <-ctx.Done():
			return fault.From(ctx.Err())
		case <-over:
			return fault.From(context.Canceled)
		}
	}
	defer func() { <-p.slots }()
	if err := p.enqueue(c); err != nil {
		return err
	}
	select {
	case <-c.done:
		err := c.result(response.(proto.Message))
		if c.reply = nil; c.err == nil && len(body) <= maxSpareBytes {
			p.spare.Put(c)
		}
		return err
	case <-ctx.Done():
	case <-over:
	}
	p.mu.Lock()
	c.abandoned = true
	delete(p.sent, c.wire.Id)
	p.mu.Unlock()
	return fault.From(cmp.Or(ctx.Err(), context.Canceled))
}

// CheckSize refuses a request of more than MaxRequestBytes.
func CheckSize(bytes int) error {
	if bytes > MaxRequestBytes {
		return fault.TooLarge.Errorf("the request has %d bytes, and the limit is 4 MiB; split it", bytes)
	}
	return nil
}

func (c *call) result(response proto.Message) error {
	if c.err != nil {
		return c.err
	}
	var err error
	if len(c.reply.Error) == 0 {
		if err = Decode(c.reply.Response, response); err == nil {
			return nil
		}
	} else {
		var refusal spb.Status
		if err = proto.Unmarshal(c.reply.Error, &refusal); err == nil {
			return fault.From(status.ErrorProto(&refusal))
		}
	}
	return fault.Internal.Errorf("the reply cannot be decoded: %v", err)
}

func (p *Pipe) enqueue(c *call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return fault.Unreachable.Errorf("the connection is closed")
	}
	if len(p.queue) >= 2*MaxCallsInFlight { // Only abandoned calls can pile up so.
		return fault.Unreachable.Errorf("the node takes no more calls")
	}
	p.lastID++
	c.wire.Id = p.lastID
	p.queue = append(p.queue, c)
	if !p.running {
		p.running = true
		p.wg.Go(p.run)
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
	return nil
}

var errIdle = errors.New("the stream fell idle")

// run keeps a stream open for as long as there are calls.
func (p *Pipe) run() {
	for running := true; running; {
		if err := p.serve(); !errors.Is(err, errIdle) {
			p.fail(err)
			return
		}
		p.mu.Lock()
		p.running = len(p.queue) > 0
		running = p.running
		p.mu.Unlock()
	}
}

// serve runs one stream until it breaks, or is idle with no call on it.
func (p *Pipe) serve() error {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	stream, err := pb.NewClusterClient(p.ClientConnInterface).Batch(ctx)
	if err != nil {
		return err
	}
	idle := make(chan bool)
	go func() {
		isIdle := p.send(ctx, stream)
		if isIdle {
			cancel()
		}
		idle <- isIdle
	}()
	err = p.receive(stream)
	if cancel(); <-idle {
		return errIdle
	}
	return err
}

func (p *Pipe) receive(stream pb.Cluster_BatchClient) error {
	for {
		frame := new(pb.BatchResponse)
		if err := stream.RecvMsg(Whole{frame, frame.UnmarshalVTUnsafe}); err != nil {
			return err
		}
		if hint := frame.Leader; hint != nil && p.onHint != nil {
			p.onHint(&pb.LeaderHint{LeaderId: hint.LeaderId, Term: hint.Term, Address: strings.Clone(hint.Address)})
		}
		p.mu.Lock()
		for _, reply := range frame.Replies {
			if c := p.sent[reply.Id]; c != nil {
				delete(p.sent, reply.Id)
				c.reply = reply
				c.done <- struct{}{}
			}
		}
		p.mu.Unlock()
	}
}

// send reports whether it stopped because the stream is idle.
func (p *Pipe) send(ctx context.Context, stream pb.Cluster_BatchClient) bool {
	ticker := time.NewTicker(loneIdleTime)
	defer ticker.Stop()
	for crowded, messages, quietTicks := false, 0, 0; ; {
		if crowded {
			runtime.Gosched() // Callers that are about to run get into this message.
		}
		calls, inFlight := p.take()
		if len(calls) == 0 {
			if inFlight == 0 && quietTicks > 1 {
				return true
			}
			select {
			case <-p.wake:
			case <-ticker.C:
				if quietTicks++; inFlight > 0 && quietTicks == 3 { // A call that is held need not be looked at so often.
					ticker.Reset(idleTime)
				}
			case <-ctx.Done():
				return false
			}
			continue
		}
		if messages++; messages == 2 {
			ticker.Reset(idleTime)
		}
		crowded, quietTicks = inFlight > 1, 0
		if stream.Send(&pb.BatchRequest{Calls: calls}) != nil {
			return false // Recv reports the cause.
		}
	}
}

// take moves one message's worth of calls from the queue to the sent ones.
func (p *Pipe) take() (calls []*pb.Call, inFlight int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	calls = make([]*pb.Call, 0, min(len(p.queue), FrameBytes/64))
	taken, bytes := 0, 0
	for _, c := range p.queue {
		if bytes += len(c.wire.Request) + len(c.wire.Method); bytes > FrameBytes && len(calls) > 0 {
			break
		}
		taken++
		if !c.abandoned {
			p.sent[c.wire.Id] = c
			calls = append(calls, &c.wire)
		}
	}
	rest := copy(p.queue, p.queue[taken:])
	clear(p.queue[rest:])
	p.queue = p.queue[:rest]
	return calls, len(p.sent)
}

func (p *Pipe) fail(cause error) {
	why := fault.From(cause)
	cut, unsent := fault.UnknownOutcome.Errorf("the connection broke during the call: %v", why), fault.Unreachable.Errorf("%v", why)
	if why.Reason == fault.Busy || why.NotApplied() && !why.Passing() && why.Reason != fault.TooLarge {
		// The stream itself was refused. Callers need the reason.
		cut, unsent = why, why
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.sent {
		c.err = cut
		c.done <- struct{}{}
	}
	for _, c := range p.queue {
		c.err = unsent
		c.done <- struct{}{}
	}
	clear(p.sent)
	p.queue, p.running = nil, false
}
