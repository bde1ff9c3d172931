package raftnode

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// A data directory holds:
//
//	lock               held while a process uses the directory
//	identity.json      whose it is, and which raft-N is current
//	raft-N/log.db      the term, the vote and the list of the log's segments
//	raft-N/*.wal       the segments
//	raft-N/snapshot    the latest snapshot
//	side-NAME          files kept with Save
const (
	formatVersion = 1

	lockFile         = "lock"
	identityFile     = "identity.json"
	generationPrefix = "raft-"
	logFile          = "log.db"
	snapshotFile     = "snapshot"
	sidePrefix       = "side-"
	partialSuffix    = ".partial"

	dirMode  = 0o700
	fileMode = 0o600
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// manifest is the content of the identity file.
type manifest struct {
	Format      int    `json:"format"`
	NodeID      int32  `json:"nodeId"`
	DirectoryID string `json:"directoryId"`
	ClusterID   string `json:"clusterId"`
	HistoryID   string `json:"historyId"`
	// Generation names the current raft-N. It is 0 until there is a log, so a
	// log that is missing later is known to have been lost.
	Generation int    `json:"generation"`
	Checksum   uint32 `json:"checksum"`
}

func (m manifest) checksum() uint32 {
	return crc32.Checksum(fmt.Appendf(nil, "%d %d %q %q %q %d",
		m.Format, m.NodeID, m.DirectoryID, m.ClusterID, m.HistoryID, m.Generation), castagnoli)
}

func (m manifest) identity() Identity {
	return Identity{ID{m.NodeID, m.DirectoryID}, m.ClusterID, m.HistoryID}
}

// Dir is a locked data directory. It is safe for concurrent use.
type Dir struct {
	path     string
	lock     *os.File
	writing  sync.Mutex
	manifest atomic.Pointer[manifest]
}

// OpenDir locks the directory, creating it and minting its id on first use.
// The log and the snapshot are checked later, by Open.
func OpenDir(path string, nodeID int32) (*Dir, error) {
	if nodeID < 0 {
		return nil, fmt.Errorf("node id %d is negative; use 0 or more", nodeID)
	}
	if err := os.MkdirAll(path, dirMode); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(path, lockFile), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	d := &Dir{path: path, lock: lock}
	if err := d.claim(nodeID); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return d, nil
}

func (d *Dir) claim(nodeID int32) error {
	switch err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return fmt.Errorf("data directory %q %w; stop that process, or use another directory", d.path, ErrDirLocked)
	case err != nil:
		return fmt.Errorf("lock data directory %q: %w", d.path, err)
	}
	m, err := readManifest(d.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return d.mint(nodeID)
	case err != nil:
		return err
	case m.NodeID != nodeID:
		return fmt.Errorf("data directory %q %w: node %d, not %d; use node id %[3]d, or another directory",
			d.path, ErrDirOtherNode, m.NodeID, nodeID)
	}
	d.manifest.Store(&m)
	return nil
}

func (d *Dir) mint(nodeID int32) error {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return fmt.Errorf("read the data directory: %w", err)
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), generationPrefix) || strings.HasPrefix(e.Name(), sidePrefix) {
			return damaged(d.path, fmt.Errorf("it holds %q but no %s", e.Name(), identityFile))
		}
	}
	// A mounted volume may belong to another user. What is in it is private anyway.
	_ = os.Chmod(d.path, dirMode)
	var id [8]byte
	rand.Read(id[:])
	if err := d.publish(manifest{Format: formatVersion, NodeID: nodeID, DirectoryID: hex.EncodeToString(id[:])}); err != nil {
		return err
	}
	return syncDir(filepath.Dir(filepath.Clean(d.path)))
}

// ReadIdentity returns the identity stored at path, without locking it. The
// error is fs.ErrNotExist if the directory has never been used.
func ReadIdentity(path string) (Identity, error) {
	m, err := readManifest(path)
	return m.identity(), err
}

func readManifest(path string) (manifest, error) {
	data, err := os.ReadFile(filepath.Join(path, identityFile))
	if err != nil {
		return manifest{}, fmt.Errorf("read the data directory's identity: %w", err)
	}
	var m manifest
	err = json.Unmarshal(data, &m)
	switch {
	case m.Format > formatVersion:
		return manifest{}, fmt.Errorf("data directory %q %w: %d, and this release reads %d; run the release that wrote it, or a later one",
			path, ErrDirNewerFormat, m.Format, formatVersion)
	case err != nil || m.Checksum != m.checksum():
		return manifest{}, damaged(path, fmt.Errorf("%s is corrupt or was edited", identityFile))
	}
	return m, nil
}

// damaged does not wrap cause, so a lost file is never taken for an unused directory.
func damaged(path string, cause error) error {
	return fmt.Errorf("data directory %q %w: %s; move it aside and start with an empty one to rejoin the cluster, or restore a backup",
		path, ErrDirDamaged, cause.Error())
}

func (d *Dir) publish(m manifest) error {
	m.Checksum = m.checksum()
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(d.path, identityFile), append(data, '\n')); err != nil {
		return fmt.Errorf("write the data directory's identity: %w", err)
	}
	d.manifest.Store(&m)
	return nil
}

// Path returns the directory's path.
func (d *Dir) Path() string { return d.path }

// Identity returns whose the directory is.
func (d *Dir) Identity() Identity { return d.manifest.Load().identity() }

// Adopt durably binds the directory to a cluster. Repeating it is harmless;
// another cluster or history is refused.
func (d *Dir) Adopt(clusterID, historyID string) error {
	if clusterID == "" || historyID == "" {
		return errNoClusterID
	}
	d.writing.Lock()
	defer d.writing.Unlock()
	m := *d.manifest.Load()
	switch {
	case m.ClusterID == clusterID && m.HistoryID == historyID:
		return nil
	case m.ClusterID != "":
		return fmt.Errorf("data directory %q belongs to cluster %q (history %q), not %q (history %q); use an empty directory to join that one",
			d.path, m.ClusterID, m.HistoryID, clusterID, historyID)
	}
	m.ClusterID, m.HistoryID = clusterID, historyID
	return d.publish(m)
}

// Load returns a side file. The error is fs.ErrNotExist if it was never saved.
func (d *Dir) Load(name string) ([]byte, error) {
	path, err := d.sidePath(name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// Save replaces a small side file atomically and durably.
func (d *Dir) Save(name string, data []byte) error {
	path, err := d.sidePath(name)
	if err != nil {
		return err
	}
	d.writing.Lock()
	defer d.writing.Unlock()
	return replaceFile(path, data)
}

func (d *Dir) sidePath(name string) (string, error) {
	if name != filepath.Base(name) {
		return "", fmt.Errorf("%q is not a plain file name", name)
	}
	return filepath.Join(d.path, sidePrefix+name), nil
}

// Close releases the lock. Close the Node first.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) generationPath(generation int) string {
	return filepath.Join(d.path, generationPrefix+strconv.Itoa(generation))
}

// raftPath returns the directory of the current log and snapshot.
func (d *Dir) raftPath() string { return d.generationPath(d.manifest.Load().Generation) }

// advance builds the next generation, with an empty log and whatever fill adds
// to it and to the manifest, and then makes it current in one step.
func (d *Dir) advance(term uint64, fill func(path string, m *manifest) error) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	m := *d.manifest.Load()
	m.Generation++
	path := d.generationPath(m.Generation)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	if err := os.Mkdir(path, dirMode); err != nil {
		return err
	}
	if err := errors.Join(createLog(path, m.DirectoryID, term), fill(path, &m), syncDir(path), syncDir(d.path)); err != nil {
		return errors.Join(err, os.RemoveAll(path))
	}
	if err := d.publish(m); err != nil {
		return err
	}
	return d.sweep()
}

// sweep removes what a crash may have left behind.
func (d *Dir) sweep() error {
	generation := d.manifest.Load().Generation
	errs := []error{os.RemoveAll(d.generationPath(generation - 1)), os.RemoveAll(d.generationPath(generation + 1))}
	entries, err := os.ReadDir(d.raftPath())
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), partialSuffix) {
			errs = append(errs, os.Remove(filepath.Join(d.raftPath(), e.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

func replaceFile(path string, data []byte) error {
	f, err := os.OpenFile(path+partialSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		return errors.Join(err, discardFile(f))
	}
	return commitFile(f, path)
}

// commitFile closes f and durably gives it its final name.
func commitFile(f *os.File, path string) error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func discardFile(f *os.File) error { return errors.Join(f.Close(), os.Remove(f.Name())) }

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
