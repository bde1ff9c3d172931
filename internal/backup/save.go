package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Save has fill write a backup, checks it, and only then gives it the path, durably and with mode
// 0600. It replaces an earlier backup there, and no other file.
func Save(path string, fill func(io.Writer) error) (_ *pb.BackupInfo, size int64, err error) {
	if err := checkReplaceable(path); err != nil {
		return nil, 0, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, 0, fmt.Errorf("cannot write the backup: %w", err)
	}
	defer dir.Close()
	partial, err := os.CreateTemp(dir.Name(), ".rollcall-backup-*.partial")
	if err != nil {
		return nil, 0, fmt.Errorf("cannot write the backup: %w", err)
	}
	defer os.Remove(partial.Name())
	defer partial.Close()
	if err := fill(partial); err != nil {
		return nil, 0, err
	}
	if size, err = partial.Seek(0, io.SeekCurrent); err != nil {
		return nil, 0, err
	}
	info, _, err := open(partial, size)
	if err != nil {
		return nil, 0, fmt.Errorf("what the node sent %w", err)
	}
	if err := partial.Sync(); err != nil {
		return nil, 0, err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return nil, 0, err
	}
	return info, size, dir.Sync()
}

func checkReplaceable(path string) error {
	switch stat, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; name the file to write", path)
	case stat.Size() == 0: // As mktemp leaves it.
		return nil
	}
	old, err := os.Open(path)
	if err != nil {
		return err
	}
	defer old.Close()
	if !hasMagic(old) {
		return fmt.Errorf("%s exists and %w; choose another name", path, ErrForeign)
	}
	return nil
}
