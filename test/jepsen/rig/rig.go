//go:build linux

// Package rig is the faulty machine under a controller that the fault tests have built. No release
// links it in: package build adds it, and the hooks that call it, with "go build -overlay".
//
// A node's rig is a directory beside its data directory. It holds a panel of switches, which the
// test and the node both map into memory, and a ledger of what the node has not synced yet.
package rig

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// DirVariable names the data directory whose rig a controller attaches to.
const DirVariable = "JEPSEN_DATA_DIR"

// The settings of Panel.Snapshots.
const (
	SnapshotsNormal = iota
	SnapshotsFrequent
	SnapshotsNever
)

// frequentBytes of log cause a snapshot, and stay behind it, while snapshots are frequent.
const frequentBytes = 8 << 10

// A Panel holds one node's switches. They outlast its processes.
type Panel struct {
	// WallOffset is added to the wall clock, in nanoseconds.
	WallOffset atomic.Int64
	// DriftPPM makes both clocks run fast or slow, in parts per million.
	DriftPPM atomic.Int64
	// SyncDelay is how long a sync takes, in nanoseconds. Lowering it ends a sync that is waiting.
	SyncDelay atomic.Int64
	// WriteErrno and SyncErrno, unless zero, fail every write or sync.
	WriteErrno, SyncErrno atomic.Int64
	Snapshots             atomic.Int64

	// The node counts the times that a switch took effect.
	ClockHits, DiskHits, SnapshotHits atomic.Int64
}

func rigDir(dataDir string) string { return dataDir + ".rig" }

// Open maps the panel of a data directory for the rest of the process's life, making it if need be.
func Open(dataDir string) (*Panel, error) {
	if err := os.MkdirAll(ledgerOf(dataDir).path, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(rigDir(dataDir), "panel"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const size = int(unsafe.Sizeof(Panel{}))
	memory, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err = errors.Join(err, file.Truncate(int64(size))); err != nil {
		return nil, err
	}
	return (*Panel)(unsafe.Pointer(&memory[0])), nil
}

// A Machine is the node's side of a rig.
type Machine struct {
	*Panel
	ledger *ledger
	pace   atomic.Pointer[pace]
}

// Attach returns the machine of a data directory.
func Attach(dataDir string) *Machine {
	panel, err := Open(dataDir)
	must(err)
	m := &Machine{Panel: panel, ledger: ledgerOf(dataDir)}
	m.pace.Store(&pace{})
	return m
}

// must crashes the node, which fails the run: an error of the rig's must not pass for a disk fault.
func must(err error) {
	if err != nil {
		panic("rig: " + err.Error())
	}
}

// SnapshotDue decides in place of the node, given the bytes logged since the last snapshot and its own limit.
func (m *Machine) SnapshotDue(logged, limit int64) bool {
	switch m.Snapshots.Load() {
	case SnapshotsNever:
		limit = math.MaxInt64
	case SnapshotsFrequent:
		if limit = frequentBytes; logged >= limit {
			m.SnapshotHits.Add(1)
		}
	}
	return logged >= limit
}

// TrailingBytes is how much log stays behind a snapshot.
func (m *Machine) TrailingBytes(normal int64) int64 {
	if m.Snapshots.Load() == SnapshotsFrequent {
		return frequentBytes
	}
	return normal
}
