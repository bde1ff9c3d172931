package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/overload"
	"github.com/rollcall/rollcall/internal/rpc"
)

const (
	// busyHint is how long a caller that is turned away should stay away.
	busyHint = 100 * time.Millisecond
	// maxStrangerCalls bounds the gRPC calls whose callers have no credentials, or none known yet.
	maxStrangerCalls = 4096
	// A call in progress counts for its request's size in units of minCallBytes, and a listing for
	// at least bulkyUnits.
	bulkyUnits = 16
	// maxHeldBytes is the limit on a request that waits for news. It has room for a cursor and a filter.
	maxHeldBytes = 64 << 10
	// maxRefusalRate is how many calls a second are refused on Batch streams. Past that, those streams
	// are read more slowly: refusing a flood as fast as it came would starve the pings between voters.
	maxRefusalRate = 100_000
	// nodeAgent marks a node's connections. Under TLS its certificate does.
	nodeAgent = "rollcall-node"
)

var (
	errBusyCalls       = busy("has too many calls in progress (--max-calls)")
	errBusyStreams     = busy("has too many open streams and long polls (--max-streams)")
	errBusyConnections = busy("has too many connections (--max-connections)")
	errBusyBytes       = busy("holds too much for slow clients (--max-transit-bytes)")
	errBusyStrangers   = busy("has too many calls without known credentials")
	errBusyScans       = busy("is making too many listings")
	errHeldTooLarge    = fault.TooLarge.Errorf("a request that waits for news may have %d KiB at most", maxHeldBytes>>10)
)

func busy(cause string) *fault.Error {
	return fault.Busy.Errorf("the node %s; try again shortly", cause).After(busyHint)
}

// A door holds what decides whether a caller gets in: credentials, and the room that is left.
type door struct {
	// certs is nil without TLS.
	certs *certs.Store
	keys  auth.Keyring
	gate  *overload.Gate

	calls, streams, strangers overload.Pool
	refusals                  *rate.Limiter
	// scans holds a value for each page of a listing or reset that is being made. Each takes
	// milliseconds, and many at once would keep beats and Raft from the processors.
	scans chan struct{}
}

func newDoor(s config.Settings) (d *door, err error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return nil, fmt.Errorf("reading the limit on open files: %w", err)
	}
	d = &door{gate: overload.NewGate(s.MaxConnections, int(min(descriptors.Cur, math.MaxInt32)), int64(s.MaxTransitBytes)),
		scans: make(chan struct{}, runtime.GOMAXPROCS(0)), refusals: rate.NewLimiter(maxRefusalRate, rpc.MaxCallsInFlight)}
	d.calls.Limit, d.streams.Limit, d.strangers.Limit = int64(s.MaxCalls), int64(s.MaxStreams), maxStrangerCalls
	if files := s.TLSFiles(); files != (certs.Files{}) {
		host, _, _ := net.SplitHostPort(s.Advertise)
		d.certs, err = certs.OpenNode(files, host)
	}
	return d, err
}

// dialOptions are for every connection that the node makes to another of its cluster.
func (d *door) dialOptions() []grpc.DialOption {
	if d.certs == nil {
		return []grpc.DialOption{grpc.WithUserAgent(nodeAgent)}
	}
	return d.certs.DialOptions()
}

// serverTLS serves one protocol with the certificates of the moment.
func (d *door) serverTLS(protocol string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return d.certs.Current().ServerConfig(protocol), hello.Conn.(*overload.Conn).AwaitTurn(slices.Contains(hello.SupportedProtos, certs.NodeProtocol))
	}}
}

// certified returns who is at the other end of a TLS connection, which lasts only as long as their
// certificate is good.
func (d *door) certified(conn *overload.Conn, state tls.ConnectionState) *auth.Caller {
	chains := state.VerifiedChains
	if len(chains) == 0 {
		return auth.Stranger
	}
	conn.TrustWhile(func(now time.Time) bool { return d.certs.Current().Trusts(chains, now) })
	return auth.FromCertificate(chains[0][0])
}

// A visit is one call, stream or HTTP request.
type visit struct {
	caller *auth.Caller
	conn   *overload.Conn
	// authorization holds the values of that header.
	authorization []string
	// end cancels the visit's context.
	end context.CancelFunc
	// peer: it comes from another node. vital: all its calls are, whatever their own policies.
	peer, vital bool
}

type visitKey struct{}

// visitOf returns the visit that every context of a call descends from.
func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

// enter finds out who is visiting, and lets them in if the policy and the limits allow. The caller
// gives a unit back to the pool when the visit is over, unless the pool is nil.
func (n *node) enter(ctx context.Context, v *visit, what string, p policy) (*overload.Pool, error) {
	d := n.door
	v.conn.Knock()
	if p.needs == auth.Anyone {
		return nil, nil
	}
	if err := n.identify(ctx, v); err != nil {
		return nil, err
	}
	if err := v.caller.May(p.needs, what); err != nil {
		return nil, err
	}
	switch placed := v.conn.Admit(v.peer); {
	case v.peer: // What it relays was counted where it came in.
		return nil, nil
	case !placed && !p.vital:
		return nil, errBusyConnections
	case p.bulky && !p.vital && d.gate.Crowded():
		return nil, errBusyBytes
	case !d.streams.Take(1, p.vital):
		return nil, errBusyStreams
	}
	return &d.streams, nil
}

// A ticket is the room that a call holds while it runs.
type ticket struct {
	pool  *overload.Pool
	units int64
}

// ticketFor makes room for a call with a request of so many bytes, or says why there is none. A call
// that is not in a Batch has been counted as a stream already.
func (d *door) ticketFor(p policy, bytes int, batched bool) (ticket, *fault.Error) {
	t, refusal := ticket{&d.calls, int64(1 + bytes/minCallBytes)}, errBusyCalls
	switch {
	case p.held && bytes > maxHeldBytes:
		return t, errHeldTooLarge
	case p.bulky && !p.vital && d.gate.Crowded():
		return t, errBusyBytes
	case p.held && !batched:
		return ticket{}, nil
	case p.held:
		t.pool, refusal = &d.streams, errBusyStreams
	case p.bulky:
		t.units = max(t.units, bulkyUnits)
	}
	if !t.pool.Take(t.units, p.vital) {
		return t, refusal
	}
	return t, nil
}

func (t ticket) give() {
	if t.pool != nil {
		t.pool.Give(t.units)
	}
}

// beginScan waits for a turn to make a large page. If it returns nil, call endScan.
func (d *door) beginScan(ctx context.Context) error {
	select {
	case d.scans <- struct{}{}:
		return nil
	default:
	}
	select {
	case d.scans <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errBusyScans
	}
}

func (d *door) endScan() { <-d.scans }

// sweepConnections drops connections that are silent, stalled or no longer trusted.
func (n *node) sweepConnections(ctx context.Context) error {
	if most := n.door.gate.Stats().MaxClients; most < n.settings.MaxConnections {
		n.log.Info("the limit on open files lowers --max-connections", "connections", most)
	}
	return every(ctx, time.Second, n.door.gate.Sweep)
}

// reloadCertificates keeps the certificates current, and logs each change and each new problem.
func (n *node) reloadCertificates(ctx context.Context) error {
	store, reported := n.door.certs, ""
	if store == nil {
		return nil
	}
	return every(ctx, certs.ReloadInterval/2, func(now time.Time) {
		if old, next := store.Current(), store.Reload(now); next != old {
			n.log.Info("certificates reloaded", "expires", next.Chain[0].NotAfter)
		}
		if err := store.Problem(); err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			n.log.Warn("cannot reload the certificates; the earlier ones stay in use", "err", err)
		}
	})
}

func every(ctx context.Context, interval time.Duration, do func(now time.Time)) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do(time.Now())
		case <-ctx.Done():
			return nil
		}
	}
}
