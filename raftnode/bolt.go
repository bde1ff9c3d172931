package raftnode

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

const (
	// maxInlineBytes is the most data that an entry keeps in bolt, which rewrites a
	// value with each of the next few appends and keeps it mapped in memory.
	maxInlineBytes = 256 << 10
	entryPrefix    = "entry-"
	// spilledType marks the type of an entry whose data is in a file of its own.
	spilledType raft.LogType = 0x80
)

// boltLog is the backend on raft-boltdb. A large entry's file is written before
// its record and removed after it, so a crash can only leave a file too many.
type boltLog struct {
	*raftboltdb.BoltStore
	path    string
	spilled map[uint64]bool
}

func openBolt(path string, readOnly bool) (backend, error) {
	files, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	db, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(path, logFile),
		BoltOptions: &bbolt.Options{
			ReadOnly:       readOnly,
			Timeout:        time.Second,
			NoFreelistSync: true,
			FreelistType:   bbolt.FreelistMapType,
		},
	})
	if err != nil {
		return nil, err
	}
	b := &boltLog{BoltStore: db, path: path, spilled: map[uint64]bool{}}
	for _, f := range files {
		if index, err := strconv.ParseUint(strings.TrimPrefix(f.Name(), entryPrefix), 10, 64); err == nil {
			b.spilled[index] = true
		}
	}
	return b, nil
}

func (b *boltLog) entryPath(index uint64) string {
	return filepath.Join(b.path, entryPrefix+strconv.FormatUint(index, 10))
}

func (b *boltLog) StoreLogs(entries []*raft.Log) error {
	records := slices.Clone(entries)
	for i, e := range entries {
		if len(e.Data) > maxInlineBytes {
			if err := replaceFile(b.entryPath(e.Index), e.Data); err != nil {
				return err
			}
			b.spilled[e.Index] = true
			records[i] = &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type | spilledType, Extensions: e.Extensions}
		}
	}
	return b.BoltStore.StoreLogs(records)
}

func (b *boltLog) GetLog(index uint64, entry *raft.Log) error {
	*entry = raft.Log{} // The decoder would write into slices that others may share.
	err := b.BoltStore.GetLog(index, entry)
	if err == nil && entry.Type&spilledType != 0 {
		entry.Type &^= spilledType
		entry.Data, err = os.ReadFile(b.entryPath(index))
	}
	return err
}

// DeleteRange removes the files of every entry that is then outside the log.
func (b *boltLog) DeleteRange(from, to uint64) error {
	if err := b.BoltStore.DeleteRange(from, to); err != nil {
		return err
	}
	first, errFirst := b.FirstIndex()
	last, errLast := b.LastIndex()
	err := errors.Join(errFirst, errLast)
	maps.DeleteFunc(b.spilled, func(index uint64, _ bool) bool {
		gone := err == nil && (index < first || index > last)
		if gone {
			err = os.RemoveAll(b.entryPath(index))
		}
		return gone
	})
	return err
}
