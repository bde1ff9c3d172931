//go:build linux

package rig

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A disk uses a machine as the hooks do.
type disk struct {
	*Machine
	t   *testing.T
	dir string
}

func newDisk(t *testing.T) disk {
	dir := filepath.Join(t.TempDir(), "data")
	d := disk{Attach(dir), t, dir}
	d.must(os.Mkdir(dir, 0o700))
	return d
}

func (d disk) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d disk) path(name string) string { return filepath.Join(d.dir, name) }

func (d disk) with(name string, flags int, use func(*os.File) error) error {
	file, err := os.OpenFile(d.path(name), flags, 0o600)
	d.must(err)
	defer file.Close()
	return use(file)
}

func (d disk) write(name string, offset int64, text string) error {
	return d.with(name, os.O_WRONLY|os.O_CREATE, func(f *os.File) error {
		_, err := d.Write(int(f.Fd()), []byte(text), offset, func(b []byte) (int, error) { return f.WriteAt(b, offset) })
		return err
	})
}

func (d disk) sync(name string) error {
	return d.with(name, os.O_RDONLY, func(f *os.File) error { return d.Sync(int(f.Fd())) })
}

func (d disk) store(name, text string) {
	d.must(errors.Join(d.write(name, 0, text), d.sync(name), d.sync(filepath.Dir(name))))
}

func (d disk) cut(lose func() bool, want map[string]string) {
	d.t.Helper()
	_, err := PowerCut(d.dir, lose)
	d.must(err)
	got := map[string]string{}
	d.must(filepath.WalkDir(d.dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		got[strings.TrimPrefix(path, d.dir+"/")] = string(content)
		return err
	}))
	if !maps.Equal(got, want) {
		d.t.Errorf("the disk holds %q, want %q", got, want)
	}
}

func always() bool { return true }

func TestPowerCutLosesWhatWasNotSynced(t *testing.T) {
	d := newDisk(t)
	d.must(os.Mkdir(d.path("sub"), 0o700))
	for _, name := range []string{"sub/written", "truncated", "replaced", "removed"} {
		d.store(name, "durable")
	}
	d.must(errors.Join(d.write("empty", 0, "data"), d.sync(".")))
	d.must(errors.Join(d.write("sub/written", 2, "XX"), d.write("sub/written", 3, "and longer")))
	d.must(d.with("truncated", os.O_WRONLY, func(f *os.File) error { return d.Truncate(int(f.Fd()), 2) }))
	d.must(errors.Join(d.write("next", 0, "new"), d.sync("next"), os.Rename(d.path("next"), d.path("replaced"))))
	d.must(errors.Join(d.write("unlisted", 0, "new"), d.sync("unlisted"), os.Remove(d.path("removed"))))
	d.cut(always, map[string]string{"sub/written": "durable", "truncated": "durable", "replaced": "durable", "removed": "durable", "empty": ""})
}

func TestWhatSurvivesACutIsDurable(t *testing.T) {
	d := newDisk(t)
	d.must(d.write("file", 0, "lucky"))
	d.cut(func() bool { return false }, map[string]string{"file": "lucky"})
	d.cut(always, map[string]string{"file": "lucky"})
}

func TestOnlyAnAttachedProcessMakesItsFilesDurable(t *testing.T) {
	node := newDisk(t)
	command := disk{Attach(node.dir), t, node.dir}
	node.must(errors.Join(os.Mkdir(node.path("seen"), 0o700), os.Mkdir(node.path("unseen"), 0o700)))
	command.store("seen/log", "seeded")
	node.must(os.WriteFile(node.path("unseen/log"), []byte("seeded"), 0o600))
	node.must(node.sync("."))
	node.cut(always, map[string]string{"seen/log": "seeded"})
}

func TestPowerCutTearsAWrite(t *testing.T) {
	d := newDisk(t)
	sector := func(letter string) string { return strings.Repeat(letter, sectorBytes) }
	d.store("file", sector("a")+sector("a"))
	d.must(d.write("file", 0, sector("b")+sector("b")))
	lose := false
	d.cut(func() bool { lose = !lose; return lose }, map[string]string{"file": sector("a") + sector("b")})
}

func TestFailedSyncMakesNothingDurable(t *testing.T) {
	d := newDisk(t)
	d.store("file", "old!")
	d.WriteErrno.Store(int64(syscall.ENOSPC))
	d.SyncErrno.Store(int64(syscall.EIO))
	if write, sync := d.write("file", 0, "new?"), d.sync("file"); !errors.Is(write, syscall.ENOSPC) || !errors.Is(sync, syscall.EIO) || d.DiskHits.Load() != 2 {
		t.Errorf("the write gave %v and the sync %v, with %d hits", write, sync, d.DiskHits.Load())
	}
	d.cut(always, map[string]string{"file": "old!"})
}

func TestClockDriftsAndJumps(t *testing.T) {
	d := newDisk(t)
	panel, err := Open(d.dir) // The test's own mapping.
	d.must(err)
	for _, step := range []struct{ ppm, jump, now, monotonic, wall int64 }{
		{0, 0, 1000, 1000, 0},
		{10_000, 0, 2000, 2000, 0},
		{10_000, 0, 3000, 3010, 10},
		{-10_000, -500, 4000, 4020, -480},
		{0, 0, 9000, 8970, -30},
	} {
		panel.DriftPPM.Store(step.ppm)
		panel.WallOffset.Store(step.jump)
		if monotonic, wall := d.Clock(func() int64 { return step.now }); monotonic != step.monotonic || wall != step.wall {
			t.Errorf("%+v: the clock reads %d, with the wall %d off", step, monotonic, wall)
		}
	}
}
