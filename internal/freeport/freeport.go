// Package freeport reserves loopback ports for a test. Nothing listens at one, and no other user of
// this package, in any process, is given it until the test ends.
package freeport

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// Ports come from below the range that Linux and macOS give to outgoing connections and to listeners
// on port 0, so neither can take the port of a node that is down.
const (
	firstPort, lastPort = 10_000, 32_767
	attempts            = 1000
)

// Address returns a host:port.
func Address(t testing.TB) string {
	t.Helper()
	return address(Block(t, 1))
}

// Block returns the first of so many ports in a row.
func Block(t testing.TB, count int) int {
	t.Helper()
	for range attempts {
		first, reserved := firstPort+rand.IntN(lastPort-firstPort-count+2), 0
		for reserved < count && reserve(t, address(first+reserved)) {
			reserved++
		}
		if reserved == count {
			return first
		}
	}
	t.Fatalf("found no %d free ports in a row on 127.0.0.1", count)
	return 0
}

func address(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func reserve(t testing.TB, address string) bool {
	// The UDP port of the same number is the lock, which the kernel frees however the test ends.
	lock, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { lock.Close() })
	return canListen(address)
}

func canListen(address string) bool {
	// A child that was forked meanwhile would hold the listener until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
