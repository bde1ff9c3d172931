//go:build linux

package harness

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// tableReads is how often the socket table is read for one caller: a read that races with other
// sockets' coming and going can skip a row.
const tableReads = 3

// callers tells who is at the other end of a connection. A child is known by the socket that it
// holds, and a dialer in the test by a loopback source address of its own.
type callers struct {
	mu        sync.Mutex
	processes []*Process
	dialers   map[netip.Addr]string
}

// start holds the lock, so that the child cannot call before it is known.
func (c *callers) start(t testing.TB, command Command) (*Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := start(t, command)
	if err == nil {
		c.processes = append(slices.DeleteFunc(c.processes, func(p *Process) bool { return !p.Running() }), p)
	}
	return p, err
}

func (c *callers) newSource(name string) net.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.dialers) + 1
	source := netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)})
	c.dialers[source] = name
	return &net.TCPAddr{IP: source.AsSlice()}
}

// name returns who made an accepted connection, or "" for a stranger.
func (c *callers) name(conn net.Conn) string {
	from, to := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort()
	c.mu.Lock()
	name, known := c.dialers[from.Addr().Unmap()]
	processes := slices.Clone(c.processes)
	c.mu.Unlock()
	if known {
		return name
	}
	socket := socketBetween(from.Port(), to.Port())
	for _, p := range processes {
		if holds(p.PID(), socket) {
			return p.Name
		}
	}
	return ""
}

// socketBetween returns the established socket with these ports, as a descriptor's link names it.
func socketBetween(local, remote uint16) string {
	const inodeAfterState = 5
	ports := fmt.Sprintf(":%04X 0100007F:%04X 01 ", local, remote)
	for range tableReads {
		table, _ := os.ReadFile("/proc/net/tcp") // Without it, every caller is a stranger.
		if _, rest, found := strings.Cut(string(table), ports); found {
			row, _, _ := strings.Cut(rest, "\n")
			return "socket:[" + strings.Fields(row)[inodeAfterState] + "]"
		}
	}
	return ""
}

func holds(pid int, socket string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // The pattern is well formed.
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		target, err := os.Readlink(descriptor)
		return err == nil && target == socket
	})
}
