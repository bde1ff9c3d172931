package raftnode

import (
	"os"
	"syscall"
)

// Sync leaves out the file's times, which would cost a second write to the disk.
func (f segmentFile) Sync() error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}
