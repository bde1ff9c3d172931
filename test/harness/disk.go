//go:build linux

package harness

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Disk can make a node's fsync and fdatasync calls hang, while all else in the node goes on. The
// node runs under a seccomp filter that has each such call wait for the test's leave.
type Disk struct {
	hung  atomic.Bool
	delay atomic.Int64
}

// Slow makes each call take this much longer.
func (d *Disk) Slow(delay time.Duration) { d.delay.Store(int64(delay)) }

// Hang holds the calls from now on.
func (d *Disk) Hang() { d.hung.Store(true) }

// Release lets held and later calls go on.
func (d *Disk) Release() { d.hung.Store(false) }

// filterSyncs puts the filter on the calling thread, whose children inherit it.
func filterSyncs() (listener int, err error) {
	const equals, verdict = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number.
		{Code: equals, K: unix.SYS_FSYNC, Jt: 2},
		{Code: equals, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: verdict, K: unix.SECCOMP_RET_ALLOW},
		{Code: verdict, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// These are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	heldCall struct {
		id uint64
		_  [72]byte
	}
	heldCallAnswer struct {
		id    uint64
		_     [12]byte
		flags uint32
	}
)

func (d *Disk) serve(listener int, exited <-chan struct{}) {
	defer unix.Close(listener)
	for {
		select {
		case <-exited:
			return
		default:
		}
		if d.hung.Load() {
			time.Sleep(pollInterval)
			continue
		}
		// A signal can interrupt the wait or withdraw a call, which then comes again.
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, int(pollInterval.Milliseconds())); ready <= 0 {
			continue
		}
		var call heldCall
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno == 0 {
			time.Sleep(time.Duration(d.delay.Load()))
			answer := heldCallAnswer{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
		}
	}
}

// LimitFileSize makes the process's writes beyond this offset of any file fail, as on a full disk.
func (p *Process) LimitFileSize(bytes uint64) {
	p.t.Helper()
	Must(p.t, unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: bytes}, nil))
}
