// Command fencing shows a write that outlives its primary, and a resource that refuses it.
//
//	go run ./examples/fencing
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rollcall/rollcall/client"
)

const role = "example/bookkeeper"

func main() {
	servers := flag.String("bootstrap-servers", "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402", "the controllers")
	flag.Parse()
	if err := run(*servers, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "fencing:", err)
		os.Exit(1)
	}
}

func run(servers string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	c, err := client.New(servers)
	if err != nil {
		return err
	}
	defer c.Close()

	var books ledger
	write := func(token uint64, line string) {
		if err := books.append(token, line); err != nil {
			fmt.Fprintf(out, "refused  %s: %v\n", line, err)
		} else {
			fmt.Fprintf(out, "accepted %s, with token %d\n", line, token)
		}
	}

	// Alice sends two writes while her lease runs. The second is held up on its way.
	var delayed uint64
	if err := takeTurn(ctx, c, "alice", func(token uint64) {
		write(token, "alice's first write")
		delayed = token
	}); err != nil {
		return err
	}
	// It arrives when Bob is primary. No lease could have stopped it, but its token gives it away.
	return takeTurn(ctx, c, "bob", func(token uint64) {
		write(token, "bob's write")
		write(delayed, "alice's delayed write")
		fmt.Fprintln(out, "the controllers agree:", c.CheckToken(ctx, role, delayed))
	})
}

// takeTurn joins, works once as the primary, and leaves.
func takeTurn(ctx context.Context, c *client.Client, id string, work func(token uint64)) error {
	m, err := c.Join(ctx, client.Member{ID: id, Group: "example"})
	if err != nil {
		return err
	}
	if err := m.Lead(ctx, role, func(_ context.Context, token uint64) error { work(token); return nil }); err != nil {
		return err
	}
	return m.Leave(ctx)
}
