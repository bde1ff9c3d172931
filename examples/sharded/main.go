// Command sharded is a gRPC service whose backends each serve some shards, and a caller that finds
// them through Rollcall.
//
//	go run ./examples/sharded serve a 0 1 2 3
//	go run ./examples/sharded serve b 2 3 4 5 6 7
//	go run ./examples/sharded get apple pear plum
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
)

func main() {
	servers := flag.String("bootstrap-servers", "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402", "the controllers")
	flag.Parse()
	if err := run(*servers, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "sharded:", err)
		os.Exit(1)
	}
}

func run(servers string, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := client.New(servers)
	if err != nil {
		return err
	}
	defer c.Close()
	switch {
	case len(args) > 2 && args[0] == "serve":
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		return serve(ctx, c, listener, args[1], args[2:])
	case len(args) > 1 && args[0] == "get":
		return get(ctx, c, args[1:])
	}
	return errors.New("usage: sharded [-bootstrap-servers LIST] (serve ID SHARD... | get KEY...)")
}

func get(ctx context.Context, c *client.Client, keys []string) error {
	conn, err := connect(c)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, key := range keys {
		backend, err := lookUp(ctx, conn, key, grpc.WaitForReady(true)) // Its backend may be starting.
		if err != nil {
			return err
		}
		fmt.Printf("%q is in %s, and %q answered\n", key, shardOf(key), backend)
	}
	return nil
}
