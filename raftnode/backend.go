package raftnode

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// backend is durable storage for entries and a few small values. Appends are
// contiguous, except to an empty log. Deletes take a prefix or a suffix. Writes come
// one at a time, reads at any time. Checksums, caching and timing are done above it.
type backend interface {
	FirstIndex() (uint64, error)
	LastIndex() (uint64, error)
	GetLog(index uint64, entry *raft.Log) error
	StoreLogs(entries []*raft.Log) error
	DeleteRange(from, to uint64) error
	Get(key []byte) ([]byte, error)
	Set(key, value []byte) error
	io.Closer
}

// createLog makes an empty store that is marked as the directory's own.
func createLog(path, directoryID string, term uint64) error {
	db, err := openBackend(path, false)
	if err != nil {
		return err
	}
	return errors.Join(
		db.Set([]byte(keyDirectory), []byte(directoryID)),
		db.Set([]byte(keyBallot), ballot{term: term}.encode()),
		db.Close())
}
