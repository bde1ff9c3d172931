//go:build linux

package harness

import (
	encoding "encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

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
	socket := socketBetween(from, to)
	for _, p := range processes {
		if socket != "" && holds(p.PID(), socket) {
			return p.Name
		}
	}
	return ""
}

// A socketQuery is a netlink message with an inet_diag_req_v2, which asks the kernel for one socket.
// Reading /proc/net/tcp instead takes so long, with many sockets, that callers give up and dial again.
type socketQuery struct {
	syscall.NlMsghdr
	Family, Protocol      uint8
	_                     [2]byte
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	_                     uint32
	Cookie                uint64
}

// socketBetween returns the socket with these ends, as a descriptor's link names it, or "" if it is gone.
func socketBetween(local, remote netip.AddrPort) string {
	const inodeOffset = syscall.NLMSG_HDRLEN + 68 // In an inet_diag_msg.
	query := socketQuery{Family: syscall.AF_INET, Protocol: syscall.IPPROTO_TCP, States: math.MaxUint32, Cookie: math.MaxUint64}
	query.NlMsghdr = syscall.NlMsghdr{Len: uint32(encoding.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: syscall.NLM_F_REQUEST}
	encoding.BigEndian.PutUint16(query.LocalPort[:], local.Port())
	encoding.BigEndian.PutUint16(query.RemotePort[:], remote.Port())
	copy(query.Local[:], local.Addr().Unmap().AsSlice())
	copy(query.Remote[:], remote.Addr().Unmap().AsSlice())

	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_INET_DIAG)
	if err != nil {
		return ""
	}
	kernel, answer := os.NewFile(uintptr(fd), "netlink"), make([]byte, 1<<10)
	defer kernel.Close()
	if encoding.Write(kernel, encoding.NativeEndian, query) != nil {
		return ""
	}
	if _, err := kernel.Read(answer); err != nil || encoding.NativeEndian.Uint16(answer[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return ""
	}
	return fmt.Sprintf("socket:[%d]", encoding.NativeEndian.Uint32(answer[inodeOffset:]))
}

func holds(pid int, socket string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // The pattern is well formed.
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		target, err := os.Readlink(descriptor)
		return err == nil && target == socket
	})
}
