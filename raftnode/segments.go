package raftnode

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	walfs "github.com/hashicorp/raft-wal/fs"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
)

// segmentBytes is the size that a segment's file has from the start, as a hole,
// so that an append does not also have to sync a new size.
const segmentBytes = 8 << 20

// segments gives raft-wal its files.
type segments struct {
	*segment.Filer
	segmentDir
}

func newSegments(path string, readOnly bool) *segments {
	dir := segmentDir{path, readOnly}
	return &segments{segment.NewFiler(path, segmentFS{walfs.New(), dir}), dir}
}

func (s *segments) Open(info types.SegmentInfo) (types.SegmentReader, error) {
	r, err := s.Filer.Open(info)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", segment.FileName(info), err)
	}
	return r, nil
}

func (s *segments) Create(info types.SegmentInfo) (types.SegmentWriter, error) {
	w, err := s.Filer.Create(info)
	return &segmentWriter{SegmentWriter: w, segments: s, info: info}, err
}

// segmentWriter lets go of raft-wal's writer once the segment is full. Otherwise
// every segment would keep a buffer as large as its largest append.
type segmentWriter struct {
	types.SegmentWriter
	segments *segments
	info     types.SegmentInfo
	swapping sync.RWMutex
}

func (w *segmentWriter) GetLog(index uint64) (*types.PooledBuffer, error) {
	w.swapping.RLock()
	defer w.swapping.RUnlock()
	return w.SegmentWriter.GetLog(index)
}

func (w *segmentWriter) Append(entries []types.LogEntry) error {
	writer := w.SegmentWriter
	if err := writer.Append(entries); err != nil {
		return err
	}
	sealed, indexStart, err := writer.Sealed()
	if !sealed {
		return err
	}
	w.info.MaxIndex, w.info.IndexStart = writer.LastIndex(), indexStart
	reader, err := w.segments.Open(w.info)
	if err != nil {
		return err
	}
	w.swapping.Lock()
	defer w.swapping.Unlock()
	w.SegmentWriter = fullSegment{reader, w.info}
	return writer.Close()
}

type fullSegment struct {
	types.SegmentReader
	info types.SegmentInfo
}

func (fullSegment) Append([]types.LogEntry) error   { return types.ErrSealed }
func (f fullSegment) Sealed() (bool, uint64, error) { return true, f.info.IndexStart, nil }
func (f fullSegment) ForceSeal() (uint64, error)    { return f.info.IndexStart, nil }
func (f fullSegment) LastIndex() uint64             { return f.info.MaxIndex }

// segmentDir is the directory of the segments, and whether it may be changed.
type segmentDir struct {
	path     string
	readOnly bool
}

// prepare durably makes the empty file of a segment.
func (d segmentDir) prepare(info types.SegmentInfo) error {
	f, err := os.OpenFile(filepath.Join(d.path, segment.FileName(info)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(info.SizeLimit)), f.Sync(), f.Close(), syncDir(d.path))
}

func (d segmentDir) open(name string) (segmentFile, error) {
	flag := os.O_RDWR
	if d.readOnly {
		flag = os.O_RDONLY
	}
	f, err := os.OpenFile(filepath.Join(d.path, name), flag, 0)
	return segmentFile{f}, err
}

// segmentFS is raft-wal's file system, but for files that are already prepared.
type segmentFS struct {
	*walfs.FS
	segmentDir
}

func (s segmentFS) Create(dir, name string, _ uint64) (types.WritableFile, error) {
	return s.OpenWriter(dir, name)
}

func (s segmentFS) OpenWriter(_, name string) (types.WritableFile, error) {
	f, err := s.open(name)
	return &appendFile{segmentFile: f}, err
}

// Delete needs no sync: a file that is not listed is removed again at the next start.
func (s segmentFS) Delete(_, name string) error {
	if s.readOnly {
		return nil
	}
	return os.Remove(filepath.Join(s.path, name))
}

type segmentFile struct{ *os.File }

// aheadBytes is how far an appendFile fills its hole at a time.
const aheadBytes = 8 * tailBlockBytes

// An appendFile is a segment that is written only at its end. It writes zeros ahead of short
// appends, so that most of their syncs need not also commit new blocks to the file system's journal.
type appendFile struct {
	segmentFile
	filled int64
}

func (f *appendFile) WriteAt(b []byte, offset int64) (int, error) {
	if end := offset + int64(len(b)); end > f.filled && len(b) < aheadBytes/4 {
		for f.filled = end; f.filled < min(end+aheadBytes, segmentBytes-tailBlockBytes); f.filled += tailBlockBytes {
			if _, err := f.File.WriteAt(zeroBlock[:], f.filled); err != nil {
				return 0, err
			}
		}
	}
	return f.File.WriteAt(b, offset)
}
