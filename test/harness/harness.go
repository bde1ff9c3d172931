//go:build linux

// Package harness runs the controller binary as real processes, for the end-to-end and fault tests.
//
// Everything that it starts is on loopback, needs no root, and ends with the test or, at the latest,
// with the test binary. A data race or a panic in a child fails the test. A failed test prints the
// end of each child's output, and with "go test -artifacts" all of it is kept.
//
// A package that uses it calls [Main] from TestMain. Functions that can fail the test must be called
// from the test's goroutine; the rest is safe for concurrent use.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

const (
	// Patience bounds every wait. It is only ever reached by a test that fails.
	Patience = 30 * time.Second
	// pollInterval is the pause between two looks at a condition.
	pollInterval = 10 * time.Millisecond
)

var binary string

// Main builds the controller, with the race detector if the tests have it, and runs the tests.
// ROLLCALL_TEST_BINARY names a binary to use instead.
func Main(m *testing.M) {
	if binary = os.Getenv("ROLLCALL_TEST_BINARY"); binary != "" {
		os.Exit(m.Run())
	}
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build the controller:", err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (int, error) {
	dir, err := os.MkdirTemp("", "rollcall-test-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "controller")
	build := exec.Command("go", "build", fmt.Sprintf("-race=%t", Race()), "-o", binary, "github.com/rollcall/rollcall/cmd/controller")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return 1, err
	}
	return m.Run(), nil
}

// Binary returns the path of the controller.
func Binary() string { return binary }

// Race reports whether the tests run under the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Eventually polls check until it returns nil, and fails the test with its last error after Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

// Await is Eventually for a condition that has nothing to say for itself.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, what, func() error {
		if !holds() {
			return fmt.Errorf("not within %v", Patience)
		}
		return nil
	})
}

// Must fails the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
