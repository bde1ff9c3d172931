// Package backup writes and checks backup files, and makes a new history of a cluster from a backup
// or from the data directory of a surviving voter.
//
// A file is used only once all of it has passed its checksum. Neither a file nor a directory is
// changed but in one last step, so a failure or a crash leaves what was there before.
package backup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rollcall/rollcall/internal/version"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Format is the version of the files that this release writes, and the latest that it reads.
const Format = 1

// A file is the magic line, a BackupInfo after its length, a snapshot, and the SHA-256 of all that.
// Later formats may change only what lies between the BackupInfo and the checksum.
const (
	magic        = "rollcall backup\n"
	maxInfoBytes = 64 << 10
)

// Reasons for refusing a file.
var (
	ErrForeign     = errors.New("is not a Rollcall backup")
	ErrDamaged     = errors.New("is damaged or cut short")
	ErrNewerFormat = errors.New("has a newer format")
)

// Describe returns the description of a backup of the state that is taken now.
func Describe(clusterID string, state *membership.State) *pb.BackupInfo {
	return &pb.BackupInfo{Format: Format, ClusterId: clusterID, Revision: state.Revision(), Time: timestamppb.Now(), Version: version.String(),
		Members: uint64(state.MemberCount()), Items: uint64(state.ItemCount()), Roles: uint64(state.RoleCount())}
}

// Write writes a backup file around a snapshot.
func Write(w io.Writer, info *pb.BackupInfo, snapshot func(io.Writer) error) error {
	sum := sha256.New()
	summed := io.MultiWriter(w, sum)
	if _, err := io.WriteString(summed, magic); err != nil {
		return err
	}
	if _, err := protodelim.MarshalTo(summed, info); err != nil {
		return err
	}
	if err := snapshot(summed); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// Fetch copies a backup from a cluster to w, without checking it.
func Fetch(ctx context.Context, admin pb.AdminClient, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := admin.Backup(ctx, &pb.BackupRequest{})
	for err == nil {
		var part *pb.BackupResponse
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_, err = w.Write(part.Data)
		}
	}
	return err
}

func hasMagic(file io.ReaderAt) bool {
	start := make([]byte, len(magic))
	n, _ := file.ReadAt(start, 0) // A file that cannot be read has none.
	return string(start[:n]) == magic
}

// open checks a whole file, and returns its description and its snapshot. An error is a predicate
// that lacks only the file's name.
func open(file io.ReaderAt, size int64) (*pb.BackupInfo, io.Reader, error) {
	if !hasMagic(file) {
		return nil, nil, fmt.Errorf(`%w; name a file that "controller backup" wrote, and unpack it first if it is compressed`, ErrForeign)
	}
	damaged := fmt.Errorf("%w; copy it again, or use another backup", ErrDamaged)
	start, end := int64(len(magic)), size-sha256.Size
	if end < start {
		return nil, nil, damaged
	}
	body, info := bufio.NewReader(io.NewSectionReader(file, start, end-start)), new(pb.BackupInfo)
	if (protodelim.UnmarshalOptions{MaxSize: maxInfoBytes}).UnmarshalFrom(body, info) != nil {
		return nil, nil, damaged
	}
	sum, want := sha256.New(), make([]byte, sha256.Size)
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, end))
	if err == nil {
		_, err = io.ReadFull(io.NewSectionReader(file, end, sha256.Size), want)
	}
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("cannot be read: %w", err)
	case !bytes.Equal(sum.Sum(nil), want):
		return nil, nil, damaged
	case info.Format > Format:
		return nil, nil, fmt.Errorf("%w: %d, and this release reads up to %d; use release %s or a later one", ErrNewerFormat, info.Format, Format, info.Version)
	case info.ClusterId == "":
		return nil, nil, damaged
	}
	return info, body, nil
}
