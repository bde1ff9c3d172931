//go:build linux

package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// Ports come from below the range that Linux gives to outgoing connections and to listeners on port
// 0, so neither can take the port of a node that is down.
const (
	firstPort, lastPort = 10_000, 32_767
	portAttempts        = 1000
)

// FreeAddress returns a loopback host:port at which nothing listens, and which no other user of this
// package, in any process, is given until the test ends.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range portAttempts {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort+1))
		// The UDP port of the same number is the lock, which the kernel frees however the test ends.
		lock, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { lock.Close() })
		if canListen(address) {
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}

func canListen(address string) bool {
	// A child that was forked meanwhile would hold the listener until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
