//go:build linux

// Package e2e tests Rollcall as its users meet it: real processes with default settings, reached
// through the CLI, gRPC, HTTP and the Go client. Its benchmarks time the same scenarios.
//
// No test asserts that something is quick, but several assert that no living member turns suspect,
// which needs a machine that other test packages are not saturating.
package e2e

import (
	"context"
	"errors"
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

func TestMain(m *testing.M) {
	// Most scenarios spend their time waiting for timeouts, so the number of cores is no guide.
	if err := flag.Set("test.parallel", "3"); err != nil {
		panic(err)
	}
	harness.Main(m)
}

// The defaults that the tests reckon with.
const (
	sessionTimeout = 5 * time.Second
	beatInterval   = 200 * time.Millisecond
)

// shortTimeout is the session timeout of members whose death a test waits for.
const shortTimeout = 1500 * time.Millisecond

var (
	must       = harness.Must
	await      = harness.Await
	eventually = harness.Eventually
)

type scenario func(t *testing.T, c *harness.Cluster)

// bothWays runs a scenario on a founded and on a grown cluster, side by side with other scenarios.
func bothWays(t *testing.T, options harness.Options, run scenario) {
	t.Parallel()
	eachWay(t, options, (*testing.T).Parallel, run)
}

// bothWaysAlone is bothWays for a scenario that needs the whole machine.
func bothWaysAlone(t *testing.T, options harness.Options, run scenario) {
	eachWay(t, options, func(*testing.T) {}, run)
}

func eachWay(t *testing.T, options harness.Options, begin func(*testing.T), run scenario) {
	for _, way := range []string{"founded", "grown"} {
		options := options
		options.Grown = way == "grown"
		t.Run(way, func(t *testing.T) {
			begin(t)
			run(t, harness.New(t, options))
		})
	}
}

// patient returns a context for calls that must succeed.
func patient(t testing.TB) context.Context { return within(t, harness.Patience) }

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// background runs work until the returned function is called or the test ends. Both wait for it.
func background(t testing.TB, work func(ctx context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

func wantText(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in: %s", word, text)
		}
	}
}

func wantError(t testing.TB, err, reason error, words ...string) {
	t.Helper()
	if !errors.Is(err, reason) {
		t.Fatalf("got %v, want %v", err, reason)
	}
	wantText(t, err.Error(), words...)
}

func wantFailure(t testing.TB, result harness.Result, code int, words ...string) {
	t.Helper()
	if result.Code != code {
		t.Errorf("exit code %d, want %d: %s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	wantText(t, result.Stderr, words...)
}
