//go:build linux

package rig

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// sectorBytes is the unit that a disk writes whole or not at all.
const sectorBytes = 4096

// PowerCut takes from the data directory of a dead node what it had not synced, and returns how many
// pieces that was. It asks lose about each: a sector, a file's size, or a directory's entries.
func PowerCut(dataDir string, lose func() bool) (lost int, err error) {
	err = ledgerOf(dataDir).cutDir(dataDir, func() bool {
		gone := lose()
		if gone {
			lost++
		}
		return gone
	})
	return lost, err
}

// Wipe removes the data directory of a dead node, for good.
func Wipe(dataDir string) error {
	l := ledgerOf(dataDir)
	return errors.Join(os.RemoveAll(dataDir), os.RemoveAll(l.path), os.Mkdir(l.path, 0o700))
}

func (l *ledger) cutDir(dir string, lose func() bool) error {
	names, err := l.list(dir)
	if err != nil {
		return unless(fs.ErrNotExist, err)
	}
	durable := listing{}
	encoded, err := os.ReadFile(l.listingOf(dir))
	if err == nil {
		err = json.Unmarshal(encoded, &durable)
	}
	if err = unless(fs.ErrNotExist, err); err == nil && !maps.Equal(names, durable) && lose() {
		err, names = l.relist(dir, names, durable), durable
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if inode := names[name]; inode == 0 {
			err = errors.Join(err, l.cutDir(filepath.Join(dir, name), lose))
		} else {
			err = errors.Join(err, l.cutFile(inode, lose))
		}
	}
	return errors.Join(err, l.synced(dir))
}

// relist turns a directory with one listing into one with another.
func (l *ledger) relist(dir string, from, to listing) (err error) {
	for name, inode := range from {
		if wanted, kept := to[name]; !kept || wanted != inode {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	for name, inode := range to {
		if path := filepath.Join(dir, name); inode == 0 {
			err = errors.Join(err, os.MkdirAll(path, 0o700))
		} else {
			err = errors.Join(err, unless(fs.ErrExist, os.Link(l.entry(inode, "file"), path)))
		}
	}
	return err
}

func (l *ledger) cutFile(inode uint64, lose func() bool) error {
	log, err := os.ReadFile(l.entry(inode, "undo"))
	if len(log) == 0 {
		return unless(fs.ErrNotExist, err)
	}
	content, err := os.ReadFile(l.entry(inode, "file"))
	if err != nil {
		return err
	}
	durable := undone(slices.Clone(content), log)
	size := len(content)
	if size != len(durable) && lose() {
		size = len(durable)
	}
	content, durable = resized(content, size), resized(durable, size)
	for at := 0; at < size; at += sectorBytes {
		end := min(at+sectorBytes, size)
		if !bytes.Equal(content[at:end], durable[at:end]) && lose() {
			copy(content[at:end], durable[at:end])
		}
	}
	return errors.Join(os.WriteFile(l.entry(inode, "file"), content, 0o600), os.Remove(l.entry(inode, "undo")))
}

// undone takes back the writes of a log, the last one first. A record that a kill cut short is of a
// write that never began.
func undone(content, log []byte) []byte {
	var u undo
	header, err := binary.Decode(log, binary.LittleEndian, &u)
	if err != nil || int64(len(log)-header) < u.Length {
		return content
	}
	old, later := log[header:][:u.Length], log[header:][u.Length:]
	content = resized(undone(content, later), int(u.Size))
	copy(content[min(u.Offset, u.Size):], old)
	return content
}

func resized(content []byte, size int) []byte {
	return append(content[:min(size, len(content))], make([]byte, max(0, size-len(content)))...)
}
