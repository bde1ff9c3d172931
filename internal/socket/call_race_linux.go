//go:build race

package socket

import "syscall"

// The race detector learns from these calls that a write comes before the read of its bytes.

func read(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func write(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
