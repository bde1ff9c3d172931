package raftnode

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 60 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

// tally is the state of a ledger: how many commands it has applied, and their running checksum.
type tally struct {
	Count int
	Sum   uint32
}

// ledger is a state machine whose result is the command's ordinal.
type ledger struct {
	mu sync.Mutex
	tally
	entries, restores int
	padding           int // Bytes added to each snapshot.
}

var errPoison = errors.New("poisoned command")

func (m *ledger) Apply(_ uint64, commands [][]byte) ([]any, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries++
	results := make([]any, len(commands))
	for i, c := range commands {
		if string(c) == "poison" {
			return nil, errPoison
		}
		m.Count++
		m.Sum = crc32.Update(m.Sum, castagnoli, c)
		results[i] = m.Count
	}
	return results, nil
}

func (m *ledger) read() tally {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tally
}

func (m *ledger) counters() (entries, restores int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries, m.restores
}

func (m *ledger) Snapshot() func(io.Writer) error {
	state := m.read()
	return func(w io.Writer) error {
		err := gob.NewEncoder(w).Encode(state)
		block := make([]byte, 64<<10)
		for left := m.padding; left > 0 && err == nil; left -= len(block) {
			_, err = w.Write(block)
		}
		return err
	}
}

func (m *ledger) Restore(r io.Reader) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally = tally{}
	m.restores++
	return gob.NewDecoder(r).Decode(&m.tally)
}

// faultyDisk can hang or fail a backend's writes.
type faultyDisk struct {
	backend
	hang sync.RWMutex
	err  atomic.Pointer[error]
}

func (d *faultyDisk) fault() error {
	d.hang.RLock()
	defer d.hang.RUnlock()
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *faultyDisk) StoreLogs(entries []*raft.Log) error {
	if err := d.fault(); err != nil {
		return err
	}
	return d.backend.StoreLogs(entries)
}

func (d *faultyDisk) Set(key, value []byte) error {
	if err := d.fault(); err != nil {
		return err
	}
	return d.backend.Set(key, value)
}

// cluster is nodes on loopback, with a network that can go silent between any two.
type cluster struct {
	t       testing.TB
	timeout time.Duration
	padding int
	logs    io.Writer
	servers []*server

	mu   sync.Mutex
	cuts map[[2]string]bool
}

type server struct {
	*Node
	c       *cluster
	number  int32
	path    string
	address string
	dir     *Dir
	grpc    *grpc.Server
	ledger  *ledger
	disk    *faultyDisk
	running bool

	refusal atomic.Pointer[Refusal]
	learned sync.Map
}

// steady is a leader timeout that no test outlasts, so that only the mechanism
// under test can change the leader. The library's timers are five times as long.
const steady = 10 * time.Minute

func newCluster(t testing.TB, timeout time.Duration) *cluster {
	_, isTest := t.(*testing.T)
	c := &cluster{t: t, timeout: timeout, cuts: map[[2]string]bool{}}
	if c.logs = t.Output(); !isTest {
		c.logs = io.Discard
	}
	return c
}

func found(t testing.TB, voters int, timeout time.Duration) *cluster {
	return newCluster(t, timeout).found(voters)
}

func (c *cluster) found(voters int) *cluster {
	var ids []ID
	for range voters {
		ids = append(ids, c.add().id)
	}
	for _, s := range c.servers {
		if err := s.Bootstrap(ids); !errors.Is(err, ErrBootstrapped) {
			must(c.t, err)
		}
		slices.Reverse(ids)
	}
	c.leader()
	return c
}

// add starts a node that has adopted the cluster but is in no configuration.
func (c *cluster) add() *server {
	s := c.blank(int32(len(c.servers) + 1))
	must(c.t, s.dir.Adopt("cluster", "history"))
	c.introduce()
	return s
}

func (c *cluster) blank(number int32) *server {
	s := &server{c: c, number: number, path: c.t.TempDir()}
	c.t.Cleanup(s.kill) // Before the directory is removed.
	c.servers = append(c.servers, s)
	s.boot()
	return s
}

func (c *cluster) introduce() {
	for _, a := range c.running() {
		for _, b := range c.running() {
			a.SetAddress(b.id, b.address)
		}
	}
}

func (c *cluster) running() []*server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return !s.running })
}

func (c *cluster) others(not ...*server) []*server {
	return slices.DeleteFunc(c.running(), func(s *server) bool { return slices.Contains(not, s) })
}

// boot starts the node on a new port, knowing no addresses.
func (s *server) boot() {
	t := s.c.t
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s.address = listener.Addr().String()
	s.dir, err = OpenDir(s.path, s.number)
	must(t, err)
	s.ledger, s.disk = &ledger{padding: s.c.padding}, &faultyDisk{}
	s.Node, err = open(Config{
		Dir: s.dir, Machine: s.ledger, Advertise: s.address, Dial: s.c.dialer(s.address),
		LeaderTimeout: s.c.timeout, DiskTimeout: s.c.timeout,
		Logger:    slog.New(slog.NewTextHandler(s.c.logs, nil)).With("node", s.number),
		OnRefused: func(r Refusal) { s.refusal.Store(&r) },
		OnAddress: func(id ID, address string) { s.learned.Store(id, address) },
	}, func(db backend) backend { s.disk.backend = db; return s.disk })
	must(t, err)
	s.grpc = grpc.NewServer()
	s.Register(s.grpc)
	go s.grpc.Serve(listener) //nolint:errcheck // It ends when the test stops the server.
	s.running = true
}

func (s *server) start() {
	s.boot()
	s.c.introduce()
}

// kill stops the node with no goodbye.
func (s *server) kill() {
	if s.running {
		s.cancel(errors.New("killed"))
		s.stop()
	}
}

func (s *server) stop() {
	s.running = false
	must(s.c.t, s.Close())
	s.grpc.Stop()
	must(s.c.t, s.dir.Close())
}

func dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return grpc.NewClient("passthrough:///"+address, append(options, DialOptions()...)...)
}

func (c *cluster) dialer(from string) func(string) (*grpc.ClientConn, error) {
	return func(to string) (*grpc.ClientConn, error) {
		return dial(to, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", to)
			if err != nil {
				return nil, err
			}
			return &wire{Conn: conn, c: c, ends: [2]string{from, to}}, nil
		}))
	}
}

// wire holds back everything while its ends are cut apart.
type wire struct {
	net.Conn
	c      *cluster
	ends   [2]string
	closed atomic.Bool
}

func (w *wire) hold() {
	for ; !w.closed.Load(); time.Sleep(time.Millisecond) {
		w.c.mu.Lock()
		cut := w.c.cuts[w.ends]
		w.c.mu.Unlock()
		if !cut {
			return
		}
	}
}

func (w *wire) Write(p []byte) (int, error) { w.hold(); return w.Conn.Write(p) }

func (w *wire) Read(p []byte) (int, error) { defer w.hold(); return w.Conn.Read(p) }

// SetWriteDeadline is called by gRPC only as it closes the connection.
func (w *wire) SetWriteDeadline(time.Time) error { return w.Close() }

func (w *wire) Close() error { defer w.closed.Store(true); return w.Conn.Close() }

func (c *cluster) cut(a *server, from ...*server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range from {
		c.cuts[[2]string{a.address, b.address}] = true
		c.cuts[[2]string{b.address, a.address}] = true
	}
}

func (c *cluster) isolate(s *server) { c.cut(s, c.others(s)...) }

func (c *cluster) heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.cuts)
}

// leader waits for a leader other than those given.
func (c *cluster) leader(not ...*server) (leader *server, l *Leadership) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		for _, leader = range c.others(not...) {
			if l = leader.Leadership(); l != nil {
				return true
			}
		}
		return false
	})
	return leader, l
}

// write commits count commands of size bytes, many at a time.
func write(t testing.TB, l *Leadership, count, size int) {
	t.Helper()
	var pending sync.WaitGroup
	var failure atomic.Pointer[error]
	window := make(chan struct{}, max(1, min(4096, 16<<20/size)))
	for i := range count {
		command := make([]byte, size)
		copy(command, fmt.Sprint(l.Term(), i))
		window <- struct{}{}
		pending.Add(1)
		l.Propose(command, false, func(_ any, err error) {
			if err != nil {
				failure.Store(new(err))
			}
			<-window
			pending.Done()
		})
	}
	pending.Wait()
	if err := failure.Load(); err != nil {
		t.Fatal(*err)
	}
}

// agree checks that a linearizable read on each server sees the same count commands.
func agree(t testing.TB, count int, servers ...*server) {
	t.Helper()
	for _, s := range servers {
		must(t, s.ReadBarrier(within(t, patience)))
		if got, first := s.ledger.read(), servers[0].ledger.read(); got.Count != count || got != first {
			t.Fatalf("node %d has %+v and node %d has %+v, want %d commands on both", s.number, got, servers[0].number, first, count)
		}
	}
}
