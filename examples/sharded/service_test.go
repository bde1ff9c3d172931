package main

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/rollcall/rollcall/rollcalltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A killable listener can close all its sockets at once, as the kernel does for a killed process.
type killable struct {
	net.Listener
	mu     sync.Mutex
	conns  []net.Conn
	killed bool
}

func (k *killable) Accept() (net.Conn, error) {
	conn, err := k.Listener.Accept()
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && k.killed {
		_ = conn.Close()
	} else if err == nil {
		k.conns = append(k.conns, conn)
	}
	return conn, err
}

func (k *killable) kill() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.killed, _ = true, k.Close()
	for _, conn := range k.conns {
		_ = conn.Close()
	}
}

func TestKillingABackendFailsOnlyTheCallsInFlightToIt(t *testing.T) {
	const callers = 16
	cluster := rollcalltest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	// Each shard has two backends.
	placement := map[string]string{"a": "0 1 2 3 4", "b": "0 1 2 5 6 7", "c": "3 4 5 6 7"}
	var victim string
	var kill func()
	for id, numbers := range placement {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		sockets, c := &killable{Listener: listener}, cluster.Client()
		running.Go(func() { _ = serve(ctx, c, sockets, id, strings.Fields(numbers)) })
		if id == "b" {
			victim, kill = listener.Addr().String(), func() { sockets.kill(); _ = c.Close() }
		}
	}
	c := cluster.Client()
	view, err := c.View(ctx)
	for err == nil && view.State().ItemCount() < 2*shards {
		err = view.WaitFor(ctx, view.Revision()+1)
	}
	if err != nil {
		t.Fatal(err)
	}
	conn, err := connect(c)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	answers := make(chan string)
	var load sync.WaitGroup
	loading, stop := context.WithCancel(ctx)
	defer load.Wait()
	defer stop()
	for caller := range callers {
		load.Go(func() {
			for i, failures := 0, 0; loading.Err() == nil; i++ {
				var to peer.Peer
				key := fmt.Sprint(caller, "-", i)
				id, err := lookUp(ctx, conn, key, grpc.Peer(&to))
				if err != nil {
					// A caller has one call in flight at a time.
					if failures++; failures > 1 || to.Addr == nil || to.Addr.String() != victim {
						t.Errorf("failure %d of a caller, sent to %v: %v", failures, to.Addr, err)
					}
					continue
				}
				if !strings.Contains(placement[id], strings.TrimPrefix(shardOf(key), "shard/")) {
					t.Errorf("%s was sent to %q", shardOf(key), id)
				}
				select {
				case answers <- id:
				case <-loading.Done():
				}
			}
		})
	}
	await := func(want map[string]int) {
		for len(want) > 0 {
			select {
			case id := <-answers:
				if want[id]--; want[id] <= 0 {
					delete(want, id)
				}
			case <-ctx.Done():
				t.Fatalf("these answers never came: %v", want)
			}
		}
	}
	await(map[string]int{"a": 500, "b": 500, "c": 500})
	kill()
	await(map[string]int{"a": 2000, "c": 2000})
}
