package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// etcdRanges is how many range reads a loading reader has in flight.
const etcdRanges = 8

// In etcd, a member is a lease with one key. A node's first spare address is for its peers, and
// the second for HTTP, which leaves the client address to gRPC alone, as etcd advises.
type etcd struct{}

func (etcd) version(o options) (string, error) {
	out, err := exec.Command(filepath.Join(o.bin, "etcd"), "--version").Output()
	if err != nil {
		return "", fmt.Errorf("cannot run etcd: %w; \"make bench\" builds it", err)
	}
	return field(string(out), "etcd Version"), nil
}

func (etcd) command(c *cluster, n *node) ([]string, error) {
	args := []string{filepath.Join(c.bin, "etcd"), "--name", fmt.Sprint(n.id), "--data-dir", n.dir, "--log-level", "error",
		"--listen-client-urls", "http://" + n.address, "--advertise-client-urls", "http://" + n.address,
		"--listen-peer-urls", "http://" + n.spare[0], "--initial-advertise-peer-urls", "http://" + n.spare[0],
		"--listen-client-http-urls", "http://" + n.spare[1], "--max-txn-ops", fmt.Sprint(itemsPerOwner),
		"--initial-cluster", c.list(",", func(n *node) string { return fmt.Sprintf("%d=http://%s", n.id, n.spare[0]) })}
	if c.Tuned {
		args = append(args, "--election-timeout", "100", "--heartbeat-interval", "10")
	}
	return args, nil
}

func (etcd) leads(ctx context.Context, n *node) (bool, error) {
	if _, err := get(ctx, n.spare[1], "/readyz"); err != nil {
		return false, err
	}
	leads, err := metric(ctx, n.spare[1], "etcd_server_is_leader")
	return leads == 1, err
}

func (etcd) beats(ctx context.Context, leader *node, _ *host) (float64, error) {
	return metric(ctx, leader.spare[1], "etcd_debugging_lease_renewed_total")
}

// quickTimeout is the shortest lease: one and a half election timeouts, in whole seconds.
func (etcd) quickTimeout(tuned bool) time.Duration {
	if tuned {
		return time.Second
	}
	return 2 * time.Second
}

func (etcd) beating() terms { return rollcall{}.beating() }

func (etcd) dial(ctx context.Context, to target) (conn, error) {
	c, err := clientv3.New(clientv3.Config{Context: ctx, Endpoints: to.Addresses[:1], Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dialFirst(ctx, to.Addresses...) })}})
	if err != nil {
		return nil, err
	}
	return etcdConn{c, to.Terms}, nil
}

type etcdConn struct {
	*clientv3.Client
	terms terms
}

func (c etcdConn) close()                              { c.Close() }
func (etcdConn) prepare(context.Context, string) error { return nil }

func (c etcdConn) writer(_ context.Context, o owner) (writeFunc, error) {
	key := o.key(0)
	return func(ctx context.Context, value string) (int64, error) {
		answer, err := c.Put(ctx, key, value)
		if err != nil {
			return 0, err
		}
		return answer.Header.Revision, nil
	}, nil
}

func (c etcdConn) reader(ctx context.Context, o owner, value string) (readFunc, error) {
	key := o.path()
	_, err := c.Put(ctx, key, value)
	return func(ctx context.Context) (string, error) {
		answer, err := c.Get(ctx, key)
		if err != nil || len(answer.Kvs) == 0 {
			return "", err
		}
		return string(answer.Kvs[0].Value), nil
	}, err
}

// follow passes on the events under a prefix from now until ctx ends.
func (c etcdConn) follow(ctx context.Context, prefix string, filter clientv3.OpOption, changed func(*mvccpb.KeyValue)) error {
	answers := c.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify(), filter)
	if first := <-answers; !first.Created {
		return fmt.Errorf("the watch was not created: %w", cmp.Or(first.Err(), ctx.Err()))
	}
	go func() {
		for answer := range answers {
			for _, event := range answer.Events {
				changed(event.Kv)
			}
		}
	}()
	return nil
}

func (c etcdConn) watch(ctx context.Context, o owner, seen func(string)) error {
	return c.follow(ctx, o.key(0), clientv3.WithFilterDelete(), func(kv *mvccpb.KeyValue) { seen(string(kv.Value)) })
}

func (c etcdConn) fill(ctx context.Context, o owner, values []string) error {
	puts := make([]clientv3.Op, len(values))
	for i, value := range values {
		puts[i] = clientv3.OpPut(o.key(i), value)
	}
	_, err := c.Txn(ctx).Then(puts...).Commit()
	return err
}

// load reads each owner's range at one revision, which only the first read must confirm.
func (c etcdConn) load(ctx context.Context, set string, owners int) (iter.Seq[string], error) {
	now, err := c.Get(ctx, set)
	if err != nil {
		return nil, err
	}
	pages := make([]*clientv3.GetResponse, owners)
	err = each(owners, etcdRanges, func(n int) (err error) {
		pages[n], err = c.Get(ctx, owner{set, n}.path(), clientv3.WithPrefix(), clientv3.WithRev(now.Header.Revision), clientv3.WithSerializable())
		return err
	})
	return func(yield func(string) bool) {
		for _, page := range pages {
			for _, kv := range page.Kvs {
				if !yield(string(kv.Value)) {
					return
				}
			}
		}
	}, err
}

func (c etcdConn) join(ctx context.Context, o owner) error {
	lease, err := c.Grant(ctx, int64(c.terms.Timeout.Seconds()))
	if err != nil {
		return err
	}
	go c.keepAlive(lease.ID)
	_, err = c.Put(ctx, o.path(), valueOf(o.n), clientv3.WithLease(lease.ID))
	return err
}

// keepAlive renews a lease on a stream, by default at a third of its time as the client's own
// KeepAlive does. That one takes no interval, and wakes only twice a second.
func (c etcdConn) keepAlive(lease clientv3.LeaseID) {
	ticker := time.NewTicker(cmp.Or(c.terms.Beat, c.terms.Timeout/3))
	defer ticker.Stop()
	var stream etcdserverpb.Lease_LeaseKeepAliveClient
	for {
		select {
		case <-ticker.C:
		case <-c.Ctx().Done():
			return
		}
		var err error
		if stream == nil {
			stream, err = etcdserverpb.NewLeaseClient(c.ActiveConnection()).LeaseKeepAlive(c.Ctx())
		}
		if err == nil {
			_ = stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(lease)}) // Recv gives the error.
			_, err = stream.Recv()
		}
		if err != nil {
			stream = nil
		}
	}
}

func (c etcdConn) members(ctx context.Context, set string) (int, error) {
	answer, err := c.Get(ctx, "/"+set+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return int(answer.Count), nil
}

func (c etcdConn) watchMembers(ctx context.Context, set string, _ int, told func(int, bool)) error {
	return c.follow(ctx, "/"+set+"/", clientv3.WithFilterPut(), func(kv *mvccpb.KeyValue) { told(ownerNumber(string(kv.Key)), true) })
}
