package raftnode

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// A snapshot file is the length of a header, the header (a RaftSnapshot), the
// state machine's bytes, and a checksum of all that.
const (
	maxSnapshotHeaderBytes = 1 << 20
	snapshotBufferBytes    = 256 << 10
	// syncStepBytes bounds the dirty pages that a sync of the log may have to wait for.
	syncStepBytes = 4 << 20
)

var errSnapshotOvertaken = errors.New("a later snapshot is already in place")

type snapshotInfo struct {
	position
	configuration Configuration
	size          int64 // Of the state machine's bytes.
}

func snapshotFromWire(s *peerv1.RaftSnapshot) snapshotInfo {
	return snapshotInfo{position: position{s.GetLastIndex(), s.GetLastTerm()}, configuration: configurationFromWire(s.GetConfiguration())}
}

func (i snapshotInfo) toWire() *peerv1.RaftSnapshot {
	return &peerv1.RaftSnapshot{LastIndex: i.index, LastTerm: i.term, Configuration: i.configuration.toWire()}
}

func (i snapshotInfo) meta() *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: snapshotFile, Index: i.index, Term: i.term, Size: i.size,
		Configuration: i.configuration.toRaft(), ConfigurationIndex: i.configuration.Index,
	}
}

// snapshots is the library's snapshot store. It keeps only the latest.
type snapshots struct {
	crew *crew
	dir  *Dir
	path string

	replacing sync.Mutex
	latest    atomic.Pointer[snapshotInfo]
	// received is a snapshot from the leader, already on disk, for Create to return.
	received atomic.Pointer[snapshotSink]
}

// newest is zero if there is no snapshot.
func (s *snapshots) newest() snapshotInfo {
	if info := s.latest.Load(); info != nil {
		return *info
	}
	return snapshotInfo{}
}

// load checks the whole file, so that the state machine is never fed a corrupt one.
func (s *snapshots) load() error {
	r, err := s.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", snapshotFile, err)
	}
	defer r.Close()
	if _, err := io.Copy(io.Discard, readerFunc(r.read)); err != nil {
		return fmt.Errorf("%s: %w", snapshotFile, err)
	}
	s.latest.Store(&r.info)
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	if info := s.latest.Load(); info != nil {
		return []*raft.SnapshotMeta{info.meta()}, nil
	}
	return nil, nil
}

func (s *snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	r, err := s.open()
	if err != nil {
		return nil, nil, s.readFailed(err)
	}
	return r.info.meta(), r, nil
}

func (s *snapshots) readFailed(err error) error {
	err = damaged(s.dir.path, fmt.Errorf("%s: %w", snapshotFile, err))
	s.crew.cancel(err)
	return err
}

// snapshotReader yields the state machine's bytes, and checks them at the end.
type snapshotReader struct {
	*snapshots
	info snapshotInfo
	file *os.File
	body io.Reader
	sum  hash.Hash32
	want uint32
}

func (s *snapshots) open() (*snapshotReader, error) {
	file, err := os.Open(filepath.Join(s.path, snapshotFile))
	if err != nil {
		return nil, err
	}
	r := &snapshotReader{snapshots: s, file: file, sum: crc32.New(castagnoli)}
	if err := r.readHeader(); err != nil {
		return nil, errors.Join(fmt.Errorf("its header is corrupt: %w", err), file.Close())
	}
	return r, nil
}

func (r *snapshotReader) readHeader() error {
	stat, err := r.file.Stat()
	if err != nil {
		return err
	}
	end := stat.Size() - crc32.Size
	var word [4]byte
	if _, err := r.file.ReadAt(word[:], end); err != nil {
		return err
	}
	r.want = binary.BigEndian.Uint32(word[:])
	r.body = bufio.NewReaderSize(io.TeeReader(io.LimitReader(r.file, end), r.sum), snapshotBufferBytes)
	if _, err := io.ReadFull(r.body, word[:]); err != nil {
		return err
	}
	header := make([]byte, min(binary.BigEndian.Uint32(word[:]), maxSnapshotHeaderBytes))
	if _, err := io.ReadFull(r.body, header); err != nil {
		return err
	}
	var wire peerv1.RaftSnapshot
	err = proto.Unmarshal(header, &wire)
	r.info = snapshotFromWire(&wire)
	r.info.size = end - int64(len(word)+len(header))
	return err
}

func (r *snapshotReader) read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if errors.Is(err, io.EOF) && r.sum.Sum32() != r.want {
		err = errors.New("it fails its checksum")
	}
	return n, err
}

func (r *snapshotReader) Read(p []byte) (int, error) {
	if err := context.Cause(r.crew.ctx); err != nil {
		return 0, err
	}
	n, err := r.read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.readFailed(err)
	}
	return n, err
}

func (r *snapshotReader) Close() error { return r.file.Close() }

func (s *snapshots) Create(_ raft.SnapshotVersion, index, term uint64, c raft.Configuration, configurationIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	at := position{index, term}
	if sink := s.received.Load(); sink != nil && sink.info.position == at && s.received.CompareAndSwap(sink, nil) {
		return sink, nil
	}
	return s.create(snapshotInfo{position: at, configuration: fromRaft(configurationIndex, c)})
}

// snapshotSink writes a snapshot, which replaces the latest when it is closed.
type snapshotSink struct {
	*snapshots
	info     snapshotInfo
	file     *os.File // nil once closed or cancelled.
	out      *bufio.Writer
	sum      hash.Hash32
	unsynced int
}

func (s *snapshots) create(info snapshotInfo) (*snapshotSink, error) {
	header, err := proto.Marshal(info.toWire())
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.path, snapshotFile+"-*"+partialSuffix)
	if err != nil {
		return nil, writeFailed(s.crew, s.dir, err)
	}
	k := &snapshotSink{snapshots: s, info: info, file: file, sum: crc32.New(castagnoli)}
	k.out = bufio.NewWriterSize(io.MultiWriter(file, k.sum), snapshotBufferBytes)
	// The writer keeps an error, and reports it at the next call.
	_, _ = k.out.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(header))), header...))
	return k, nil
}

func (k *snapshotSink) ID() string { return snapshotFile }

func (k *snapshotSink) Write(p []byte) (written int, err error) {
	for len(p) > 0 {
		if err := context.Cause(k.crew.ctx); err != nil {
			return written, err
		}
		n, err := k.out.Write(p[:min(len(p), syncStepBytes)])
		p, written = p[n:], written+n
		k.info.size += int64(n)
		if k.unsynced += n; err == nil && k.unsynced >= syncStepBytes {
			k.unsynced, err = 0, k.file.Sync()
		}
		if err != nil {
			return written, writeFailed(k.crew, k.dir, err)
		}
	}
	return written, nil
}

func (k *snapshotSink) Close() error {
	k.replacing.Lock()
	defer k.replacing.Unlock()
	if k.info.index < k.newest().index {
		return errors.Join(errSnapshotOvertaken, k.Cancel())
	}
	err := k.out.Flush()
	if err == nil {
		_, err = k.file.Write(k.sum.Sum(nil))
	}
	if err != nil {
		return writeFailed(k.crew, k.dir, errors.Join(err, k.Cancel()))
	}
	err, k.file = commitFile(k.file, filepath.Join(k.path, snapshotFile)), nil
	if err != nil {
		return writeFailed(k.crew, k.dir, err)
	}
	k.latest.Store(new(k.info))
	return nil
}

func (k *snapshotSink) Cancel() error {
	if k.file == nil {
		return nil
	}
	defer func() { k.file = nil }()
	return discardFile(k.file)
}
