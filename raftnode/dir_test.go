package raftnode

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestADirectoryKeepsItsIdentityAndSideFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "data")
	_, err := ReadIdentity(path)
	wantError(t, err, fs.ErrNotExist)
	d, err := OpenDir(path, 0)
	must(t, err)
	_, err = OpenDir(path, 0)
	wantError(t, err, ErrDirLocked)
	_, err = d.Load("peers")
	wantError(t, err, fs.ErrNotExist)
	must(t, d.Save("peers", []byte("a")))
	wantText(t, d.Save("../peers", nil), "plain file name")
	must(t, d.Adopt("c", "h"))
	must(t, d.Adopt("c", "h"))
	wantText(t, d.Adopt("other", "h"), `belongs to cluster "c"`)
	want := d.Identity()
	must(t, d.Close())

	_, err = OpenDir(path, 2)
	wantError(t, err, ErrDirOtherNode)
	wantText(t, err, "use node id 0")
	d, err = OpenDir(path, 0)
	must(t, err)
	defer d.Close()
	if data, err := d.Load("peers"); string(data) != "a" || err != nil || d.Identity() != want || want.ClusterID != "c" {
		t.Fatalf("got %q, %v and %+v, want %+v", data, err, d.Identity(), want)
	}
}

// usedDirectory returns a stopped voter with a snapshot and a trimmed log.
func usedDirectory(t *testing.T) *server {
	s, l := found(t, 1, steady).leader()
	write(t, l, 2, MaxCommandBytes)
	write(t, l, 1, 16)
	must(t, s.raft.Snapshot().Error())
	must(t, s.store.trim(s.Status().SnapshotIndex))
	write(t, l, 1, 16)
	_, err := l.Apply(t.Context(), []byte("the last command"))
	must(t, err)
	s.stop()
	return s
}

func TestADirectoryIsPrivate(t *testing.T) {
	must(t, filepath.Walk(usedDirectory(t).path, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestADamagedDirectoryIsRefusedByName(t *testing.T) {
	edit := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			data, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, change(data), fileMode))
		}
	}
	replace := func(old, with string) func(string) error {
		return edit(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) })
	}
	cutTo := func(size int) func(string) error { return edit(func(b []byte) []byte { return b[:size] }) }
	const log, snapshot = "raft-1/" + logFile, "raft-1/" + snapshotFile
	used, another := usedDirectory(t), usedDirectory(t)
	files := segmentNames(t, used.dir.raftPath())
	if len(files) != 1 {
		t.Fatalf("got %q; want the one segment that was not trimmed", files)
	}
	entries := "raft-1/" + files[0]
	page := os.Getpagesize()
	for name, test := range map[string]struct {
		file   string
		damage func(path string) error
		want   error
	}{
		"no identity":     {identityFile, os.Remove, ErrDirDamaged},
		"empty identity":  {identityFile, cutTo(0), ErrDirDamaged},
		"edited identity": {identityFile, replace(`"history"`, `"story"`), ErrDirDamaged},
		"newer format":    {identityFile, replace(`"format": 1`, `"format": 2`), ErrDirNewerFormat},
		"no Raft state":   {"raft-1", os.RemoveAll, ErrDirDamaged},
		"no log":          {log, os.Remove, ErrDirDamaged},
		"empty log":       {log, cutTo(0), ErrDirDamaged},
		"short log":       {log, cutTo(2 * page), ErrDirDamaged},
		"changed entry":   {entries, replace("the last command", "the lost command"), ErrDirDamaged},
		"zeroed pages":    {log, edit(func(b []byte) []byte { clear(b[2*page:]); return b }), ErrDirDamaged},
		"another node's log": {log, func(path string) error {
			return os.Rename(filepath.Join(another.path, log), path)
		}, ErrDirDamaged},
		"no segment":       {entries, os.Remove, ErrDirDamaged},
		"short segment":    {entries, cutTo(page), ErrDirDamaged},
		"zeroed segment":   {entries, edit(func(b []byte) []byte { clear(b); return b }), ErrDirDamaged},
		"changed list":     {log, replace(`"Synced":`, `"Sinced":`), ErrDirDamaged},
		"no snapshot":      {snapshot, os.Remove, ErrDirDamaged},
		"short snapshot":   {snapshot, cutTo(3), ErrDirDamaged},
		"changed snapshot": {snapshot, replace("Count", "Mount"), ErrDirDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			must(t, os.CopyFS(path, os.DirFS(used.path)))
			must(t, test.damage(filepath.Join(path, test.file)))
			for range 2 { // The first attempt must not have reset anything.
				d, err := OpenDir(path, 1)
				if err == nil {
					_, err = Open(Config{Dir: d, Machine: &ledger{}, Advertise: used.address, Dial: used.c.dialer("")})
					must(t, d.Close())
				}
				wantError(t, err, test.want)
				wantText(t, err, path)
			}
		})
	}
}

func TestACrashWhileInstallingASnapshotLeavesNoStaleEntries(t *testing.T) {
	s := usedDirectory(t)
	sink, err := (&snapshots{crew: newCrew(), dir: s.dir, path: s.dir.raftPath()}).create(snapshotInfo{
		position: position{50, 2}, configuration: s.Configuration(),
	})
	must(t, err)
	must(t, (&ledger{tally: tally{Count: 77}}).Snapshot()(sink))
	must(t, sink.Close())
	s.start()
	agree(t, 77, s)
	if first := s.store.first(); first != 50 {
		t.Fatalf("the log starts at %d, want 50", first)
	}
}

type unwritable struct{ *ledger }

func (unwritable) Snapshot() func(io.Writer) error { return func(io.Writer) error { return errPoison } }

func TestReplayAndSeedMakeAOneVoterClusterOfANewHistory(t *testing.T) {
	c := found(t, 3, steady)
	s, l := c.leader()
	write(t, l, 5, 16)
	must(t, s.raft.Snapshot().Error())
	write(t, l, 5, 16)
	want, last := s.ledger.read(), s.Status().LastIndex
	for _, s := range c.servers {
		s.kill()
	}
	d, err := OpenDir(s.path, s.number)
	must(t, err)
	wantError(t, Seed(d, "cluster", "second", unwritable{}), errPoison)
	m := &ledger{}
	got, err := Replay(d, m)
	must(t, err)
	if m.read() != want || got.LastIndex != last || got.LastTerm != l.Term() || len(got.Configuration.Voters) != 3 {
		t.Fatalf("replayed %+v into %+v, want %+v", got, m.read(), want)
	}
	wantText(t, Seed(d, "cluster", "history", m), "new history")
	must(t, Seed(d, "cluster", "second", m))
	must(t, d.Close())

	s.start()
	agree(t, 10, s)
	if voters := s.Configuration().Voters; !slices.Equal(voters, []ID{s.id}) {
		t.Fatalf("the voters are %v", voters)
	}
	old := c.servers[s.number%3]
	old.start()
	eventually(t, "the old voter is refused", func() bool { return s.refusal.Load() != nil })
	joiner := c.blank(4)
	must(t, joiner.dir.Adopt("cluster", "second"))
	c.introduce()
	_, l = c.leader()
	join(t, s, l, joiner)
	agree(t, 10, s, joiner)
}
