package build

import "runtime"

// Hooks returns the patches that put a controller on its rig. Those of the standard library only
// call out, so that a change to the rig does not recompile everything.
func Hooks() []Patch {
	return []Patch{
		{File: "std/syscall/rig.go", New: syscallHook},
		{"std/syscall/zsyscall_linux_" + runtime.GOARCH + ".go", "func Fsync(", "func fsync("},
		{"std/syscall/zsyscall_linux_" + runtime.GOARCH + ".go", "func Fdatasync(", "func fdatasync("},

		{File: "std/os/rig.go", New: osHook},
		{"std/os/file_posix.go", "f.pfd.Write(b)", "f.rigWrite(b)"},
		{"std/os/file_posix.go", "f.pfd.Pwrite(b, off)", "f.rigPwrite(b, off)"},
		{"std/os/file_posix.go", "f.pfd.Ftruncate(size)", "f.rigTruncate(size)"},

		{File: "std/time/rig.go", New: timeHook},
		{"std/time/time.go", "sec, nsec, mono := runtimeNow()", "sec, nsec, mono := rigNow()"},
		{"std/time/time.go", "subMono(runtimeNano()-startNano, t.ext)", "subMono(rigNano()-startNano, t.ext)"},
		{"std/time/time.go", "subMono(t.ext, runtimeNano()-startNano)", "subMono(t.ext, rigNano()-startNano)"},

		{File: "raftnode/rig.go", New: raftnodeHook},
		{"raftnode/compact.go", "n.store.cost(last.index, n.fsm.applied.Load()) >= max(minSnapshotGapBytes, last.size)",
			"Rig.SnapshotDue(n.store.cost(last.index, n.fsm.applied.Load()), max(minSnapshotGapBytes, last.size))"},
		{"raftnode/compact.go", "last.index, trailingBytes)", "last.index, Rig.TrailingBytes(trailingBytes))"},

		{File: "internal/rpc/rig.go", New: dialHook},
		{"internal/rpc/dial.go", "grpc.WithNoProxy(),", "grpc.WithNoProxy(), grpc.WithContextDialer(rigDial),"},

		{File: "cmd/controller/rig.go", New: mainHook},
	}
}

const syscallHook = `package syscall

var RigSync func(fd int) error

func Fsync(fd int) error {
	if RigSync != nil {
		return RigSync(fd)
	}
	return fsync(fd)
}

func Fdatasync(fd int) error {
	if RigSync != nil {
		return RigSync(fd)
	}
	return fdatasync(fd)
}
`

const osHook = `package os

var Rig interface {
	Owns(path string) bool
	Write(fd int, data []byte, offset int64, write func([]byte) (int, error)) (int, error)
	Truncate(fd int, size int64) error
}

func (f *File) rigged() bool { return Rig != nil && Rig.Owns(f.name) }

func (f *File) rigWrite(b []byte) (int, error) {
	if f.rigged() {
		return Rig.Write(f.pfd.Sysfd, b, -1, f.pfd.Write)
	}
	return f.pfd.Write(b)
}

func (f *File) rigPwrite(b []byte, off int64) (int, error) {
	if f.rigged() {
		return Rig.Write(f.pfd.Sysfd, b, off, func(b []byte) (int, error) { return f.pfd.Pwrite(b, off) })
	}
	return f.pfd.Pwrite(b, off)
}

func (f *File) rigTruncate(size int64) error {
	if f.rigged() {
		return Rig.Truncate(f.pfd.Sysfd, size)
	}
	return f.pfd.Ftruncate(size)
}
`

const timeHook = `package time

var RigClock func(read func() int64) (monotonic, wallOffset int64)

func rigNano() int64 {
	if RigClock == nil {
		return runtimeNano()
	}
	mono, _ := RigClock(runtimeNano)
	return mono
}

func rigNow() (int64, int32, int64) {
	sec, nsec, mono := runtimeNow()
	if RigClock == nil {
		return sec, nsec, mono
	}
	mono, offset := RigClock(runtimeNano)
	wall := sec*1e9 + int64(nsec) + offset
	return wall / 1e9, int32(wall % 1e9), mono
}
`

const raftnodeHook = `package raftnode

var Rig interface {
	SnapshotDue(logged, limit int64) bool
	TrailingBytes(normal int64) int64
}
`

// dialHook has a node call from an address of its own, by which the proxy knows it.
const dialHook = `package rpc

import (
	"context"
	"net"
	"os"
)

func rigDial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(os.Getenv("JEPSEN_SOURCE"))}}
	return dialer.DialContext(ctx, "tcp", address)
}
`

const mainHook = `package main

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/jepsen/rig"
)

func init() {
	if dir := os.Getenv(rig.DirVariable); dir != "" {
		m := rig.Attach(filepath.Clean(dir))
		syscall.RigSync, os.Rig, time.RigClock, raftnode.Rig = m.Sync, m, m.Clock, m
	}
}
`
