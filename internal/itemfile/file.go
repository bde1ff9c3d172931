package itemfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/rollcall/rollcall/internal/textfile"
)

const (
	// PollInterval is how often Poll should be called. Polling, unlike the system's notices, sees
	// through swapped symbolic links and works on network file systems.
	PollInterval = 100 * time.Millisecond
	// quietTime is how long a file that was written in place must rest to count as complete.
	quietTime = time.Second
	// openWait bounds the wait for a file that is being written when it is first read.
	openWait = 5 * time.Second
)

var errTruncated = errors.New("it was cut to zero bytes, as a rewrite begins; to drop all items, write a blank line to it or rename an empty file over it")

// A File follows one path. It is not safe for concurrent use.
type File struct {
	path  string
	items Items
	// seen is the file as the last poll found it, and changedAt is when it became so.
	seen      os.FileInfo
	changedAt time.Time
	// inPlace says that seen was written where it is, rather than renamed there whole.
	inPlace bool
	// pending says that seen has not been taken in full; skimmed, that its additions have.
	pending, skimmed bool
}

// Open reads the file for the first time. One that is fresh and does not end with a whole line may
// be in the middle of being written, so Open waits a little for it.
func Open(path string) (*File, error) {
	f := &File{path: path}
	for late := time.Now().Add(openWait); ; time.Sleep(PollInterval) {
		var err error
		if f.seen, err = f.stat(); err != nil {
			return nil, f.wrap(err)
		}
		text, err := textfile.Read(path)
		if err != nil {
			return nil, f.wrap(err)
		}
		if strings.HasSuffix(text, "\n") || time.Since(f.seen.ModTime()).Abs() >= quietTime || time.Now().After(late) {
			f.items, err = Parse(text)
			return f, f.wrap(err)
		}
	}
}

// Items returns the present items, which must not be modified.
func (f *File) Items() Items { return f.items }

// Poll looks at the file and reports whether Items may have changed. After an error it has not.
//
// A file that was renamed into place is taken at the next poll. Of one that is written in place,
// whole lines are added at once, but nothing is dropped until the file has been quiet.
func (f *File) Poll(now time.Time) (bool, error) {
	changed, err := f.poll(now)
	return changed, f.wrap(err)
}

func (f *File) poll(now time.Time) (bool, error) {
	info, err := f.stat()
	if err != nil {
		f.seen = nil
		return false, err
	}
	if !unchanged(f.seen, info) {
		f.inPlace = f.seen == nil || os.SameFile(f.seen, info)
		f.seen, f.changedAt, f.pending, f.skimmed = info, now, true, false
		if !f.inPlace {
			return false, nil // The next poll shows whether it is still growing.
		}
	}
	quiet := now.Sub(f.changedAt) >= quietTime
	if !f.pending || f.skimmed && !quiet {
		return false, nil
	}
	text, err := textfile.Read(f.path)
	if err != nil {
		return false, err
	}
	if after, _ := f.stat(); !unchanged(info, after) {
		return false, nil
	}
	if !quiet && (f.inPlace || !strings.HasSuffix(text, "\n")) {
		f.skimmed = true
		return f.add(text[:strings.LastIndexByte(text, '\n')+1]), nil
	}
	f.pending = false
	if text == "" && f.inPlace && len(f.items) > 0 {
		return false, errTruncated
	}
	items, err := Parse(text)
	if err != nil {
		return false, err
	}
	f.items = items
	return true, nil
}

// add takes the lines of a file that may be incomplete. Its faults are reported once it is quiet.
func (f *File) add(lines string) bool {
	added, _ := Parse(lines)
	if len(added) == 0 {
		return false
	}
	f.items = maps.Clone(f.items)
	maps.Copy(f.items, added)
	return true
}

func (f *File) stat() (os.FileInfo, error) {
	info, err := os.Stat(f.path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file, so its edits cannot be followed")
	}
	return info, err
}

func (f *File) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("items file %s: %w", f.path, err)
}

func unchanged(a, b os.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
