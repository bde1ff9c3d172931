package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
)

// raft-wal ends the last segment at the first thing that it cannot read, and
// leaves the rest in the file. This file tells a torn append, which is erased,
// from the loss of synced entries, which is refused.
//
// An append is a frame for each entry, an index frame if it fills the segment,
// and a commit frame with the checksum of them all. Frames are aligned to their headers.
const (
	frameHeaderBytes = 8
	tailBlockBytes   = 64 << 10
)

var zeroBlock [tailBlockBytes]byte

// tail describes the whole appends in the last segment.
type tail struct {
	last       uint64 // The index of the last entry, or the one before the segment.
	end        int64  // Where in the file they end.
	indexStart uint64 // Not zero if the last of them filled the segment.
}

// recoverTail checks that the last segment has lost nothing that is known to have
// been synced. Unless the log is only read, it then makes the file hold just that, durably.
func (s *segments) recoverTail(info types.SegmentInfo, synced uint64) (tail, error) {
	f, err := s.open(segment.FileName(info))
	if err != nil {
		return tail{}, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return tail{}, err
	}
	if size < int64(info.SizeLimit) {
		return tail{}, errors.New("it has been cut short")
	}
	t, err := s.readTail(info)
	if err != nil {
		return t, err
	}
	if t.last < synced || info.MinIndex > max(t.last, info.BaseIndex) {
		return t, fmt.Errorf("entry %d was stored and cannot be read", t.last+1)
	}
	if t.indexStart > 0 {
		t.end = size // Nothing is written after a full segment's last append.
	}
	rest, err := writtenAfter(f, t.end)
	switch {
	case err != nil:
		return t, err
	case holdsLaterAppend(rest):
		return t, fmt.Errorf("entry %d cannot be read, though later ones were stored", t.last+1)
	case s.readOnly:
		return t, nil
	}
	// What a killed process wrote may be whole and yet not synced.
	clear(rest)
	_, err = f.WriteAt(rest, t.end)
	return t, errors.Join(err, f.Sync())
}

func (s *segments) readTail(info types.SegmentInfo) (tail, error) {
	info.MinIndex = info.BaseIndex
	w, err := s.RecoverTail(info)
	if err != nil {
		return tail{}, err
	}
	defer w.Close()
	last := w.LastIndex()
	if last == 0 {
		return tail{last: info.BaseIndex - 1}, nil
	}
	offset, errOffset := w.(*segment.Writer).OffsetForFrame(last)
	entry, errEntry := w.GetLog(last)
	_, indexStart, errSealed := w.Sealed()
	if err := errors.Join(errOffset, errEntry, errSealed); err != nil {
		return tail{}, err
	}
	defer entry.Close()
	// The header after the entry is a commit frame, or that of the append's index.
	t := tail{last: last, end: int64(offset) + int64(aligned(len(entry.Bs))) + 2*frameHeaderBytes}
	if int64(indexStart) == t.end {
		t.indexStart = indexStart
	}
	return t, nil
}

func aligned(n int) int { return (n + frameHeaderBytes - 1) &^ (frameHeaderBytes - 1) }

// writtenAfter returns the file from offset up to its last block that is not all zeros.
func writtenAfter(f io.ReaderAt, offset int64) ([]byte, error) {
	block, size := make([]byte, tailBlockBytes), 0
	for read := 0; ; {
		n, err := f.ReadAt(block, offset+int64(read))
		if read += n; !bytes.Equal(block[:n], zeroBlock[:n]) {
			size = read
		}
		if errors.Is(err, io.EOF) {
			rest := make([]byte, size)
			_, err = f.ReadAt(rest, offset)
			return rest, err
		} else if err != nil {
			return nil, err
		}
	}
}

// holdsLaterAppend reports whether a whole append follows a commit frame. An append
// begins only once the one before it is synced, so that one was not torn but damaged.
func holdsLaterAppend(rest []byte) bool {
	start := 0
	for at := 0; at+frameHeaderBytes <= len(rest); at += frameHeaderBytes {
		if binary.LittleEndian.Uint32(rest[at:]) != uint32(segment.FrameCommit) {
			continue
		}
		if start > 0 && at > start && binary.LittleEndian.Uint32(rest[at+4:]) == crc32.Checksum(rest[start:at], castagnoli) {
			return true
		}
		start = at + frameHeaderBytes
	}
	return false
}
