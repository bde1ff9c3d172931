package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// startWait bounds the wait for a leader, and that for the sample members.
	startWait    = time.Minute
	lookInterval = 20 * time.Millisecond
)

type cluster struct {
	Options
	family
	nodes, members []*child
	out            io.Writer
}

// Run starts the cluster and tells of it on out. It blocks until a stop signal, and starts again
// on SIGUSR1 whatever has ended.
func Run(o Options, out io.Writer) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	again := make(chan os.Signal, 1)
	signal.Notify(again, syscall.SIGUSR1)
	defer signal.Stop(again)

	if err := o.checkPorts(); err != nil {
		return err
	}
	if o.DataDir == "" {
		if o.DataDir, err = os.MkdirTemp("", "rollcall-dev-"); err != nil {
			return err
		}
		defer os.RemoveAll(o.DataDir)
	}
	c, err := plan(o, out)
	if err != nil {
		return err
	}
	defer c.stop(c.nodes)
	defer c.stop(c.members)
	if err := c.bringUp(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case ended := <-c.exits:
			ended.up = false
			fmt.Fprintf(out, "%s.\n  Start it again:  kill -USR1 %d\n  or by yourself:  %s\n",
				ended.ending(), os.Getpid(), output.ShellLine(append([]string{os.Args[0]}, ended.args...)...))
		case <-again:
			started, err := c.startAll(slices.Concat(c.nodes, c.members))
			for _, child := range started {
				fmt.Fprintf(out, "%s is running again, as pid %d.\n", child.name, child.cmd.Process.Pid)
			}
			if err != nil {
				fmt.Fprintln(out, err)
			}
		}
	}
}

// checkPorts keeps another cluster on the same ports from being taken for this one.
func (o Options) checkPorts() error {
	for i := range o.Nodes {
		for _, port := range []int{o.Port + i, o.HTTPPort + i} {
			listener, err := net.Listen("tcp", address(port))
			if err != nil {
				return fmt.Errorf("%w; stop what uses the port, or choose others with --port and --http-port", err)
			}
			listener.Close()
		}
	}
	return nil
}

func plan(o Options, out io.Writer) (c *cluster, err error) {
	if o.DataDir, err = filepath.Abs(o.DataDir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(o.DataDir, 0o700); err != nil {
		return nil, err
	}
	earlier := 0
	for ; earlier < maxNodes; earlier++ {
		if _, err := os.Stat(nodeDir(o.DataDir, earlier+1)); err != nil {
			break
		}
	}
	if earlier != 0 && earlier != o.Nodes {
		return nil, fmt.Errorf("%s holds a cluster that had --nodes %d; give that, or another directory", o.DataDir, earlier)
	}
	c = &cluster{Options: o, nodes: o.planNodes(), out: out}
	c.exits = make(chan *child, o.Nodes+o.Members)
	if c.program, err = os.Executable(); err != nil {
		return nil, err
	}
	c.members, err = o.planMembers()
	return c, err
}

func (c *cluster) bringUp(ctx context.Context) error {
	controllers, err := client.New(c.servers())
	if err != nil {
		return err
	}
	defer controllers.Close()
	if _, err := c.startAll(c.nodes); err != nil {
		return err
	}
	if _, err := c.await(ctx, controllers, 0); err != nil {
		return err
	}
	if _, err := c.startAll(c.members); err != nil {
		return err
	}
	status, err := c.await(ctx, controllers, c.Members)
	if err == nil {
		err = c.welcome(status)
	}
	return err
}

// await returns when the cluster has a leader and so many routable samples, or a child has failed.
func (c *cluster) await(ctx context.Context, controllers *client.Client, members int) (*pb.GetStatusResponse, error) {
	for late := time.After(startWait); ; {
		look, cancel := context.WithTimeout(ctx, time.Second)
		status, err := controllers.Status(look)
		if err == nil && routable(look, controllers) < members {
			err = errors.New("not all sample members have joined")
		}
		cancel()
		if err == nil {
			return status, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case ended := <-c.exits:
			ended.up = false
			return nil, errors.New(ended.ending())
		case <-late:
			return nil, fmt.Errorf("the cluster did not come up within %v: %w", startWait, err)
		case <-time.After(lookInterval):
		}
	}
}

func routable(ctx context.Context, controllers *client.Client) (n int) {
	for _, sample := range samples {
		// A failure counts as none, and the next look tries again.
		set, _ := pb.NewClusterClient(controllers.Conn()).ListEndpoints(ctx, &pb.ListEndpointsRequest{Group: sample.group})
		n += len(set.GetEndpoints())
	}
	return n
}
