//go:build linux

package rig

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const toTheEnd = math.MaxInt64 / 2

// A ledger tells what a data directory would hold after a power cut. It is kept in files, and so
// survives a kill, as the page cache does:
//
//	INODE.file   a hard link, so that a file outlives its name and its number is not reused
//	INODE.undo   what each write since the file's last sync replaced
//	PATH.dir     a directory's entries at its last sync
type ledger struct {
	sync.Mutex
	root, path string
}

// An undo is followed by Length bytes, which were at Offset while the file had Size.
type undo struct{ Size, Offset, Length int64 }

// A listing maps names to inode numbers, and those of directories to zero.
type listing map[string]uint64

func ledgerOf(dataDir string) *ledger {
	return &ledger{root: dataDir, path: filepath.Join(rigDir(dataDir), "ledger")}
}

func (l *ledger) entry(inode uint64, kind string) string {
	return filepath.Join(l.path, fmt.Sprint(inode, ".", kind))
}

func (l *ledger) listingOf(dir string) string {
	return filepath.Join(l.path, url.PathEscape(strings.TrimPrefix(dir, l.root))+".dir")
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func unless(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

func (l *ledger) pin(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return info, unless(fs.ErrExist, unix.Linkat(unix.AT_FDCWD, path, unix.AT_FDCWD, l.entry(inodeOf(info), "file"), unix.AT_SYMLINK_FOLLOW))
}

// willChange notes what a range of a file holds now.
func (l *ledger) willChange(path string, offset, length int64) error {
	info, err := l.pin(path)
	if err != nil {
		return unless(fs.ErrNotExist, err) // A file that never had a lasting name needs no record.
	}
	old := make([]byte, max(0, min(length, info.Size()-offset)))
	file, err := os.Open(l.entry(inodeOf(info), "file"))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.ReadAt(old, offset); err != nil {
		return err
	}
	log, err := os.OpenFile(l.entry(inodeOf(info), "undo"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	header, _ := binary.Append(nil, binary.LittleEndian, undo{info.Size(), offset, int64(len(old))})
	_, err = log.Write(append(header, old...))
	return errors.Join(err, log.Close())
}

// synced makes a file's contents, or a directory's entries, durable.
func (l *ledger) synced(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return unless(fs.ErrNotExist, err)
	}
	if !info.IsDir() {
		return unless(fs.ErrNotExist, os.Truncate(l.entry(inodeOf(info), "undo"), 0))
	}
	names, err := l.list(path)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(names)
	final := l.listingOf(path)
	return errors.Join(os.WriteFile(final+".next", encoded, 0o600), os.Rename(final+".next", final))
}

// list pins the files that a directory has now.
func (l *ledger) list(dir string) (listing, error) {
	entries, err := os.ReadDir(dir)
	names := listing{}
	for _, e := range entries {
		if e.IsDir() {
			names[e.Name()] = 0
		} else if info, pinErr := l.pin(filepath.Join(dir, e.Name())); pinErr == nil {
			names[e.Name()] = inodeOf(info)
		} else {
			err = errors.Join(err, unless(fs.ErrNotExist, pinErr))
		}
	}
	return names, err
}
