package raftnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
	"go.etcd.io/bbolt"
)

// catalog keeps raft-wal's list of segments in raft-boltdb, beside the term and
// vote. A segment is on disk before it is listed, so one that is missing was lost.
type catalog struct {
	db       *raftboltdb.BoltStore
	segments *segments
	listing  listing

	failure   atomic.Pointer[error] // Why a list could not be stored.
	closingAt uint64
}

type listing struct {
	types.PersistentState
	// Synced is an index that the last segment is known to have reached.
	Synced uint64
}

// tail returns the segment that takes appends.
func (l listing) tail() *types.SegmentInfo { return &l.Segments[len(l.Segments)-1] }

func openCatalog(s *segments) (*catalog, error) {
	db, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(s.path, logFile),
		BoltOptions: &bbolt.Options{ReadOnly: s.readOnly, Timeout: time.Second, NoFreelistSync: true},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", logFile, err)
	}
	return &catalog{db: db, segments: s}, nil
}

// Load also checks the last segment and, unless the log is only read, readies it for appends.
func (c *catalog) Load(string) (types.PersistentState, error) {
	data, err := loadChecked(c.db, keySegments)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) && !c.segments.readOnly {
		// The log is new. Random ids keep another directory's segments from passing for its own.
		return types.PersistentState{NextSegmentID: uint64(rand.Uint32()) << 24}, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &c.listing)
	}
	if err != nil {
		return types.PersistentState{}, fmt.Errorf("%s: the list of segments: %w", logFile, err)
	}
	state, info := c.listing.PersistentState, c.listing.tail()
	tail, err := c.segments.recoverTail(*info, c.listing.Synced)
	if err != nil {
		return state, fmt.Errorf("%s: %w", segment.FileName(*info), err)
	}
	if tail.indexStart == 0 || c.segments.readOnly {
		return state, nil
	}
	// The node stopped between filling a segment and starting the next, and
	// raft-wal would refuse every append.
	next := types.SegmentInfo{
		ID: state.NextSegmentID, BaseIndex: tail.last + 1, MinIndex: tail.last + 1,
		Codec: info.Codec, SizeLimit: segmentBytes, CreateTime: time.Now(),
	}
	info.MaxIndex, info.IndexStart, info.SealTime = tail.last, tail.indexStart, next.CreateTime
	state = types.PersistentState{NextSegmentID: next.ID + 1, Segments: append(state.Segments, next)}
	return state, c.CommitState(state)
}

func (c *catalog) CommitState(state types.PersistentState) (err error) {
	next := listing{state, c.listing.Synced}
	if state.NextSegmentID != c.listing.NextSegmentID {
		next.Synced, err = 0, c.segments.prepare(*next.tail())
	}
	if err == nil {
		err = c.save(next)
	}
	if err != nil {
		c.failure.Store(&err)
	}
	return err
}

func (c *catalog) save(l listing) error {
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	c.listing = l
	return c.db.Set([]byte(keySegments), withChecksum(data))
}

func (c *catalog) GetStable(key []byte) ([]byte, error) { return c.db.Get(key) }

func (c *catalog) SetStable(key, value []byte) error { return c.db.Set(key, value) }

func (c *catalog) Close() (err error) {
	if c.closingAt > c.listing.Synced && !c.segments.readOnly && c.failure.Load() == nil {
		err = c.save(listing{c.listing.PersistentState, c.closingAt})
	}
	return errors.Join(err, c.db.Close())
}
