package raftnode

import (
	"bytes"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/hashicorp/raft-wal/segment"
	"pgregory.net/rapid"
)

func segmentNames(t testing.TB, path string) []string {
	names, err := fs.Glob(os.DirFS(path), "*.wal")
	must(t, err)
	return names
}

// image is the files of a log by name, as a crash would leave them.
type image map[string][]byte

func imageOf(t testing.TB, path string) image {
	files := image{}
	for _, name := range append(segmentNames(t, path), logFile) {
		data, err := os.ReadFile(filepath.Join(path, name))
		must(t, err)
		files[name] = data
	}
	return files
}

func (files image) restore(t testing.TB) string {
	path := t.TempDir()
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(path, name), data, fileMode))
	}
	return path
}

// newLog returns an open log with an entry of each size, and the name of its first segment.
func newLog(t testing.TB, sizes ...int) (db backend, path, first string) {
	path = t.TempDir()
	must(t, createLog(path, "directory", 1))
	db, err := openBackend(path, false)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	for i, size := range sizes {
		must(t, db.StoreLogs(filled(uint64(i+1), size)))
	}
	return db, path, segmentNames(t, path)[0]
}

func filled(index uint64, size int) []*raft.Log {
	return []*raft.Log{{Index: index, Term: 1, Data: bytes.Repeat([]byte{'a' + byte(index)}, size)}}
}

// wantLog checks that the log holds entries of those sizes, that reading it
// changes nothing, and that it takes another append and keeps it.
func wantLog(t testing.TB, path string, sizes ...int) {
	t.Helper()
	check := func() {
		before := imageOf(t, path)
		db, err := openBackend(path, true)
		must(t, err)
		if last, err := db.LastIndex(); last != uint64(len(sizes)) {
			t.Fatalf("the log ends at %d (%v), want %d", last, err, len(sizes))
		}
		for i, size := range sizes {
			var got raft.Log
			must(t, db.GetLog(uint64(i+1), &got))
			if !bytes.Equal(got.Data, filled(got.Index, size)[0].Data) {
				t.Fatalf("entry %d has changed", i+1)
			}
		}
		must(t, db.Close())
		if !maps.EqualFunc(before, imageOf(t, path), bytes.Equal) {
			t.Fatal("reading the log changed its files")
		}
	}
	check()
	db, err := openBackend(path, false)
	must(t, err)
	sizes = append(sizes, 9)
	must(t, db.StoreLogs(filled(uint64(len(sizes)), 9)))
	must(t, db.Close())
	check()
}

func TestATornAppendIsErased(t *testing.T) {
	const sector = 512
	db, path, name := newLog(t, 700, 100)
	before := imageOf(t, path)[name]
	must(t, db.StoreLogs(append(filled(3, 3*sector), filled(4, 2*sector)...)))
	files := imageOf(t, path)
	after := files[name]
	for _, lost := range [][]int{{1}, {2}, {4}, {6}, {1, 2, 3, 4, 5}, {5, 6}} {
		files[name] = bytes.Clone(after)
		for _, i := range lost {
			copy(files[name][i*sector:], before[i*sector:][:sector])
		}
		torn := files.restore(t)
		wantLog(t, torn, 700, 100)
		if bytes.Contains(imageOf(t, torn)[name], filled(4, 16)[0].Data) {
			t.Fatalf("with sectors %v lost, the torn append is still in the file", lost)
		}
	}
}

func TestALogStoppedAsASegmentFillsTakesAppends(t *testing.T) {
	db, path, name := newLog(t, 100)
	files := imageOf(t, path)
	must(t, db.StoreLogs(filled(2, segmentBytes)))
	full, err := os.ReadFile(filepath.Join(path, name))
	must(t, err)
	files[name] = full
	wantLog(t, files.restore(t), 100, segmentBytes)

	clear(full[4096:8192]) // Its index frame reached the disk, and part of its entry did not.
	wantLog(t, files.restore(t), 100)
}

func TestADeletedSuffixGoesWholeOrNotAtAll(t *testing.T) {
	db, path, name := newLog(t, 10, 20, 30)
	must(t, db.Close())
	db, err := openBackend(path, false)
	must(t, err)
	before := imageOf(t, path)
	must(t, db.DeleteRange(2, 3))
	after := imageOf(t, path)
	must(t, db.Close())
	wantLog(t, after.restore(t), 10)

	after[logFile] = before[logFile]
	if bytes.Equal(after[name], before[name]) {
		t.Fatal("the delete did not seal the segment")
	}
	wantLog(t, after.restore(t), 10, 20, 30)
}

func TestDamageBeforeALaterAppendIsNotTakenForATornOne(t *testing.T) {
	_, path, name := newLog(t, 1000, 1000, 1000, 1000)
	files := imageOf(t, path)
	clear(files[name][1024:1536])
	_, err := openBackend(files.restore(t), true)
	wantText(t, err, name+": entry 1 cannot be read, though later ones were stored")
}

func TestALostOrShortSegmentIsRefusedByName(t *testing.T) {
	db, path, _ := newLog(t, segmentBytes, 10)
	whole, names := imageOf(t, path), segmentNames(t, path)
	must(t, db.Close())
	for _, name := range names {
		files := maps.Clone(whole)
		files[name] = files[name][:16]
		_, err := openBackend(files.restore(t), true)
		wantText(t, err, name)
		delete(files, name)
		_, err = openBackend(files.restore(t), true)
		wantText(t, err, name)
	}
}

func TestAFailureToStartASegmentIsReportedWithItsCause(t *testing.T) {
	db, path, _ := newLog(t, 10)
	next := *db.(*walLog).catalog.listing.tail()
	next.ID, next.BaseIndex = next.ID+1, 3
	must(t, os.Mkdir(filepath.Join(path, segment.FileName(next)), dirMode))
	must(t, db.StoreLogs(filled(2, segmentBytes)))
	wantError(t, db.StoreLogs(filled(3, 10)), syscall.EISDIR)
}

func TestTheLogKeepsWhatASliceWould(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		db, path, _ := newLog(t)
		defer func() { _, _ = db.Close(), os.RemoveAll(path) }()
		var want []*raft.Log
		for step := range 8 {
			switch choice := rapid.IntRange(0, 5).Draw(r, "action"); {
			case choice == 0:
				must(t, db.Close())
				var err error
				db, err = openBackend(path, false)
				must(t, err)
			case choice == 1 && len(want) > 0:
				keep := rapid.IntRange(0, len(want)-1).Draw(r, "keep")
				must(t, db.DeleteRange(want[keep].Index, want[len(want)-1].Index))
				want = want[:keep]
			case choice == 2 && len(want) > 1:
				must(t, db.DeleteRange(want[0].Index, want[0].Index))
				want = want[1:]
			default:
				index := rapid.Uint64Range(1, 5).Draw(r, "first")
				if len(want) > 0 {
					index = want[len(want)-1].Index + 1
				}
				want = append(want, filled(index, step+1)...)
				must(t, db.StoreLogs(want[len(want)-1:]))
			}
			first, _ := db.FirstIndex()
			last, _ := db.LastIndex()
			if len(want) == 0 && last != 0 || len(want) > 0 && (first != want[0].Index || last != want[len(want)-1].Index) {
				r.Fatalf("the log runs from %d to %d, want %v", first, last, want)
			}
			for _, e := range want {
				var got raft.Log
				if err := db.GetLog(e.Index, &got); err != nil || !bytes.Equal(got.Data, e.Data) {
					r.Fatalf("entry %d is %q (%v), want %q", e.Index, got.Data, err, e.Data)
				}
			}
		}
	})
}

func TestTheStandardLoggerIsLeftAsItWas(t *testing.T) {
	if _, isFile := log.Writer().(*os.File); !isFile || log.Flags() != log.LstdFlags {
		t.Fatalf("it writes to a %T with flags %d", log.Writer(), log.Flags())
	}
}
