//go:build linux

package rig

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"
)

const (
	// syncTime is the least that a sync takes, so that a crash can come between a write and its sync.
	syncTime = 200 * time.Microsecond
	// delayStep is how often a slow sync looks whether it may end.
	delayStep = 2 * time.Millisecond
)

// Owns reports whether a path is in the data directory.
func (m *Machine) Owns(path string) bool { return strings.HasPrefix(path, m.ledger.root+"/") }

// Write performs a write at an offset, or at the file's position if that is negative. A write that
// fails has stored half of its bytes.
func (m *Machine) Write(fd int, data []byte, offset int64, write func([]byte) (int, error)) (int, error) {
	if offset < 0 {
		var err error
		offset, err = syscall.Seek(fd, 0, io.SeekCurrent)
		must(err)
	}
	m.ledger.Lock()
	defer m.ledger.Unlock()
	must(m.ledger.willChange(pathOf(fd), offset, int64(len(data))))
	if errno := m.WriteErrno.Load(); errno != 0 {
		m.DiskHits.Add(1)
		written, _ := write(data[:len(data)/2])
		return written, syscall.Errno(errno)
	}
	return write(data)
}

// Truncate changes a file's size.
func (m *Machine) Truncate(fd int, size int64) error {
	m.ledger.Lock()
	defer m.ledger.Unlock()
	must(m.ledger.willChange(pathOf(fd), size, toTheEnd))
	return syscall.Ftruncate(fd, size)
}

// Sync stands in for fsync and fdatasync. The ledger alone says what is durable, so the real disk,
// whose stalls the test could not account for, is not asked.
func (m *Machine) Sync(fd int) error {
	began := time.Now()
	time.Sleep(syncTime)
	if m.SyncDelay.Load() > 0 {
		m.DiskHits.Add(1)
	}
	for time.Since(began) < time.Duration(m.SyncDelay.Load()) {
		time.Sleep(delayStep)
	}
	if errno := m.SyncErrno.Load(); errno != 0 {
		m.DiskHits.Add(1)
		return syscall.Errno(errno)
	}
	path, err := os.Readlink(pathOf(fd))
	must(err)
	m.ledger.Lock()
	defer m.ledger.Unlock()
	if path == m.ledger.root || m.Owns(path) {
		must(m.ledger.synced(path))
	}
	return nil
}

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }
