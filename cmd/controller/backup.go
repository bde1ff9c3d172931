package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupManage, backupCommand, restoreCommand, recoverCommand) }

func backupCommand() *cobra.Command {
	cmd := clientCommand(&cobra.Command{
		Use:   "backup FILE",
		Short: "Save the record of a running cluster to a file",
		Long: `Save the record of a running cluster, with every write acknowledged before the command began.

The file appears only once it is complete and has passed its checksum. It may replace an earlier
backup, but no other file. --timeout limits each silence, not the whole.`,
		Example: "  controller backup rollcall-$(date +%F).backup",
	}, func(s *session, args []string) error {
		if args[0] == "-" || args[0] == "" {
			return wrongUsage(errors.New("name a file, so that the backup can be checked; GET /v1/admin/backup gives a stream"))
		}
		info, size, err := backup.Save(args[0], s.fetchBackup)
		if err != nil {
			return err
		}
		return s.say(info, "Saved %s (%s): %s.", args[0], byteSize(size), contents(info))
	})
	cmd.ValidArgsFunction = nil
	return cmd
}

func (s *session) fetchBackup(file io.Writer) error {
	if err := s.reach(); err != nil {
		return err
	}
	running, stop := untilStopped()
	defer stop()
	ctx, cancel := context.WithCancelCause(running)
	defer cancel(nil)
	silence := time.AfterFunc(s.flags.timeout, func() { cancel(fmt.Errorf("nothing came for %v", s.flags.timeout)) })
	defer silence.Stop()
	progress := output.NewProgress(os.Stderr)
	defer progress.Clear()
	var size int64
	err := backup.Fetch(ctx, s.admin, writerFunc(func(part []byte) (int, error) {
		silence.Stop() // A slow disk here is not the cluster's silence.
		defer silence.Reset(s.flags.timeout)
		size += int64(len(part))
		progress.Show("received " + byteSize(size))
		return file.Write(part)
	}))
	if err != nil {
		return fmt.Errorf("no backup was saved: %w", cmp.Or(context.Cause(ctx), error(fault.From(err))))
	}
	return nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func byteSize(n int64) string {
	if n < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(n)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}

func contents(info *pb.BackupInfo) string {
	return fmt.Sprintf("cluster %s at revision %d, with %s, %s and %s", info.ClusterId, info.Revision,
		output.Count(info.Members, "member"), output.Count(info.Items, "item"), output.Count(info.Roles, "role"))
}
