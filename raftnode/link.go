package raftnode

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

type (
	request  = peerv1.RaftExchangeRequest
	response = peerv1.RaftExchangeResponse
)

const (
	chunkBytes = 256 << 10
	// bulkTimeout bounds an append, and each chunk of a snapshot.
	bulkTimeout = 30 * time.Second
	// restoreTimeout bounds the wait for a follower to load a snapshot.
	restoreTimeout = 15 * time.Minute
)

var (
	errSilent    = errors.New("it does not answer")
	errAbandoned = errors.New("a transfer to it was abandoned")
)

// link is a connection to a peer that is made on demand. A failed one is thrown
// away whole, so the next call dials at once, and resolves the name again.
type link struct {
	peer    *peer
	mu      sync.Mutex
	session *session
}

// session is one connection and the stream on it.
type session struct {
	ctx   context.Context
	close context.CancelCauseFunc
	ready chan struct{} // Closed when stream is set.

	sending sync.Mutex
	stream  peerv1.Raft_ExchangeClient

	mu       sync.Mutex
	lastCall uint64
	calls    map[uint64]call
}

type call struct {
	answer chan *response
	// overdue outlives a caller that gives up, so a silent peer is always noticed.
	overdue *time.Timer
}

func (l *link) drop(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session != nil {
		l.session.close(cause)
	}
}

func (l *link) connect(ctx context.Context) (*session, error) {
	l.mu.Lock()
	s := l.session
	if s == nil || s.ctx.Err() != nil {
		s = &session{ready: make(chan struct{}), calls: map[uint64]call{}}
		s.ctx, s.close = context.WithCancelCause(l.peer.n.ctx)
		l.session = s
		l.peer.n.spawn(func() { l.run(s) })
	}
	l.mu.Unlock()
	select {
	case <-s.ready:
		return s, nil
	case <-s.ctx.Done():
		return nil, context.Cause(s.ctx)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (l *link) run(s *session) {
	s.close(l.exchange(s))
	s.mu.Lock()
	for _, c := range s.calls {
		c.overdue.Stop()
	}
	s.mu.Unlock()
	switch err := context.Cause(s.ctx); {
	case l != &l.peer.control, l.peer.n.ctx.Err() != nil:
	case errors.Is(err, errMoved), errors.Is(err, errRemoved), errors.Is(err, errNoAddress):
	default:
		l.peer.report(err)
		if errors.Is(err, errSilent) {
			l.peer.bulk.drop(err)
		}
	}
}

// exchange dials, greets, and hands out answers until the stream fails.
func (l *link) exchange(s *session) error {
	n, address := l.peer.n, l.peer.where()
	if address == "" {
		return errNoAddress
	}
	conn, err := n.config.Dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	overdue := time.AfterFunc(n.config.fallbackTimeout(), func() { s.close(errSilent) })
	s.stream, err = peerv1.NewRaftClient(conn).Exchange(s.ctx)
	overdue.Stop()
	if err != nil {
		return err
	}
	self := n.config.Dir.Identity()
	// If sending fails, receiving says why.
	_ = s.stream.Send(&request{Kind: &peerv1.RaftExchangeRequest_Greeting{Greeting: &peerv1.RaftGreeting{
		ClusterId: self.ClusterID, HistoryId: self.HistoryID,
		From: self.toWire(), To: l.peer.id.toWire(), Address: n.config.Advertise,
	}}})
	close(s.ready)
	for first := true; ; first = false {
		answer, err := s.stream.Recv()
		if err != nil {
			s.close(err)
			return err
		}
		if first {
			l.peer.report(nil)
		}
		s.mu.Lock()
		c, ok := s.calls[answer.GetCall()]
		delete(s.calls, answer.GetCall())
		s.mu.Unlock()
		if ok {
			c.overdue.Stop()
			c.answer <- answer
		}
	}
}

// begin numbers req and arranges for its answer.
func (s *session) begin(req *request, limit time.Duration) call {
	c := call{make(chan *response, 1), time.AfterFunc(limit, func() { s.close(errSilent) })}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastCall++
	req.Call = s.lastCall
	s.calls[req.Call] = c
	return c
}

func (s *session) send(req *request) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.stream.Send(req) // A failure ends the stream, and with it the session.
}

func (s *session) await(ctx context.Context, c call) (*response, error) {
	select {
	case answer := <-c.answer:
		return answer, nil
	case <-s.ctx.Done():
		c.overdue.Stop()
		return nil, context.Cause(s.ctx)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// ask makes a short call. It fails at once if the peer refuses connections.
func (p *peer) ask(ctx context.Context, req *request) (*response, error) {
	s, err := p.control.connect(ctx)
	if err != nil {
		return nil, err
	}
	c := s.begin(req, p.n.config.fallbackTimeout())
	s.send(req)
	return s.await(ctx, c)
}

// notify sends a message that has no answer.
func (p *peer) notify(ctx context.Context, req *request) error {
	s, err := p.control.connect(ctx)
	if err == nil {
		s.send(req)
	}
	return err
}

// ship makes a call on the bulk link, followed by body unless that is nil. limit
// bounds the wait for the answer.
func (p *peer) ship(ctx context.Context, req *request, body io.Reader, limit time.Duration) (*response, error) {
	s, err := p.bulk.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { s.close(errAbandoned) })()
	c := s.begin(req, bulkTimeout)
	if body == nil {
		s.send(req)
	} else if err := s.sendWithBody(req, body, c); err != nil && !errors.Is(err, io.EOF) {
		s.close(err)
	} else {
		c.overdue.Reset(limit)
		defer c.overdue.Stop()
	}
	return s.await(ctx, c)
}

// sendWithBody sends the closing empty chunk only if body was read without error.
func (s *session) sendWithBody(req *request, body io.Reader, c call) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if err := s.stream.Send(req); err != nil {
		return err
	}
	for {
		buffer := make([]byte, chunkBytes) // gRPC may keep a message that it has sent.
		n, err := io.ReadFull(body, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		c.overdue.Reset(bulkTimeout)
		if err := s.stream.Send(&request{Kind: &peerv1.RaftExchangeRequest_Chunk{Chunk: buffer[:n]}}); err != nil || n == 0 {
			return err
		}
	}
}
