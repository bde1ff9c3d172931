package raftnode

import (
	"errors"
	"log"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
)

// A package that raft-wal imports takes over the standard logger as it loads. Give it back.
func init() {
	log.SetOutput(os.Stderr)
	log.SetFlags(log.LstdFlags)
}

// walLog is the backend on raft-wal, which syncs once for each append.
type walLog struct {
	*wal.WAL
	catalog *catalog
}

func openBackend(path string, readOnly bool) (backend, error) {
	c, err := openCatalog(newSegments(path, readOnly))
	if err != nil {
		return nil, err
	}
	w, err := wal.Open(path, wal.WithMetaStore(c), wal.WithSegmentFiler(c.segments),
		wal.WithSegmentSize(segmentBytes), wal.WithLogger(hclog.NewNullLogger()))
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &walLog{w, c}, nil
}

// StoreLogs reports why the next segment could not be started, which raft-wal only logs.
func (w *walLog) StoreLogs(entries []*raft.Log) error {
	err := w.WAL.StoreLogs(entries)
	if cause := w.catalog.failure.Load(); err != nil && cause != nil {
		return *cause
	}
	return err
}

// Close records where the log ends, so that a later loss is not taken for a torn write.
func (w *walLog) Close() error {
	last, err := w.LastIndex()
	w.catalog.closingAt = last
	return errors.Join(err, w.WAL.Close())
}
