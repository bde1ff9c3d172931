package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample returns a machine with one member, whose session timeout is 30s.
func sample(t testing.TB) *membership.Machine {
	m, secret := membership.NewMachine(), membership.SecretOf("a")
	for _, c := range []*storepb.Command{
		{Op: &storepb.Command_Register{Register: &storepb.Registration{Request: &pb.RegisterRequest{Id: "a", SessionTimeout: durationpb.New(30 * time.Second)}}}},
		{Op: &storepb.Command_Announce{Announce: &pb.AnnounceRequest{Id: "a", Epoch: 1, Put: []*pb.Item{{Key: "shard/1"}}}}},
	} {
		c.Secret = secret[:]
		if result, _, err := m.Apply(1, 0, c); err != nil || result.Err != nil {
			t.Fatal(result.Err, err)
		}
	}
	return m
}

func encode(t testing.TB, m *membership.Machine, format uint32) []byte {
	var file bytes.Buffer
	info := Describe("cluster", m.State())
	info.Format = format
	must(t, Write(&file, info, m.Snapshot()))
	return file.Bytes()
}

func tempFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o644))
	return path
}

func restore(path, dir string, plan Plan) (time.Duration, error) {
	_, hold, err := Restore(path, dir, 1, plan, func(string) {})
	return hold, err
}

func names(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	whole := encode(t, sample(t), Format)
	check := func(data []byte) error {
		_, _, err := open(bytes.NewReader(data), int64(len(data)))
		return err
	}
	must(t, check(whole))
	for i := range whole {
		want, changed := ErrDamaged, slices.Clone(whole)
		if changed[i] ^= 2; i < len(magic) {
			want = ErrForeign
		}
		if cut, flipped := check(whole[:i]), check(changed); !errors.Is(cut, want) || !errors.Is(flipped, want) {
			t.Fatalf("at byte %d, a cut gives %v and a change %v", i, cut, flipped)
		}
	}
	if err := check(append(whole, '\n')); !errors.Is(err, ErrDamaged) {
		t.Errorf("an added byte gives %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(encode(f, sample(f), Format))
	f.Add([]byte(magic + strings.Repeat("\xff", 50)))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _, err := open(bytes.NewReader(data), int64(len(data)))
		if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrForeign) {
			t.Fatal(err)
		}
	})
}

func TestARefusedFileMakesNoDirectory(t *testing.T) {
	whole := encode(t, sample(t), Format)
	for path, want := range map[string]error{
		tempFile(t, whole[:len(whole)-1]):           ErrDamaged,
		tempFile(t, []byte("SQLite format 3\x00")):  ErrForeign,
		tempFile(t, encode(t, sample(t), Format+1)): ErrNewerFormat,
		t.TempDir():                           ErrForeign,
		filepath.Join(t.TempDir(), "missing"): os.ErrNotExist,
	} {
		parent := t.TempDir()
		if _, err := restore(path, filepath.Join(parent, "data"), Plan{Now: noon}); !errors.Is(err, want) || names(t, parent) != nil {
			t.Errorf("got %v and %q, want %q and nothing", err, names(t, parent), want)
		}
	}
}

func TestSaveReplacesOnlyABackupAndOnlyWithAWholeOne(t *testing.T) {
	whole := encode(t, sample(t), Format)
	sending := func(data []byte, failure error) func(io.Writer) error {
		return func(w io.Writer) error {
			_, err := w.Write(data)
			return errors.Join(err, failure)
		}
	}
	earlier := encode(t, membership.NewMachine(), Format)
	for name, c := range map[string]struct {
		before, after []byte
		fill          func(io.Writer) error
		want          error
	}{
		"an earlier backup": {earlier, whole, sending(whole, nil), nil},
		"an empty file":     {nil, whole, sending(whole, nil), nil},
		"another file":      {[]byte("notes"), []byte("notes"), sending(whole, nil), ErrForeign},
		"a short stream":    {earlier, earlier, sending(whole[:len(whole)-1], nil), ErrDamaged},
		"a broken stream":   {earlier, earlier, sending(whole, io.ErrClosedPipe), io.ErrClosedPipe},
	} {
		path := tempFile(t, c.before)
		_, _, err := Save(path, c.fill)
		if after, _ := os.ReadFile(path); !errors.Is(err, c.want) || !bytes.Equal(after, c.after) || len(names(t, filepath.Dir(path))) != 1 {
			t.Errorf("%s: got %v, %d bytes and the files %q", name, err, len(after), names(t, filepath.Dir(path)))
		}
		if stat, _ := os.Stat(path); err == nil && stat.Mode() != 0o600 {
			t.Errorf("%s: the mode is %v", name, stat.Mode())
		}
	}
}

func TestTheHoldCoversEveryKnownLease(t *testing.T) {
	held := sample(t)
	held.BeginHistory(noon.Add(-time.Second), time.Hour, "restored")
	for _, c := range []struct {
		m    *membership.Machine
		plan Plan
		want time.Duration
	}{
		{sample(t), Plan{Now: noon, MaxSessionTimeout: time.Minute}, time.Minute},
		{sample(t), Plan{Now: noon, MaxSessionTimeout: time.Second}, 30 * time.Second},
		{held, Plan{Now: noon, MaxSessionTimeout: time.Second}, time.Hour},
		{held, Plan{Now: noon, MaxSessionTimeout: time.Minute, NoWait: true}, 0},
	} {
		dir := t.TempDir()
		hold, err := restore(tempFile(t, encode(t, c.m, Format)), dir, c.plan)
		must(t, err)
		s, err := Inspect(dir)
		must(t, err)
		s.replica.Read(func(m *membership.Machine) {
			if hold != c.want || m.Hold() != c.want {
				t.Errorf("%+v: the hold is %v, and %v on disk; want %v", c.plan, hold, m.Hold(), c.want)
			}
		})
		if s.ClusterID != "cluster" || s.State.Revision() <= uint64(noon.UnixMicro()) || membership.Live(s.State.Member("a")) || s.State.ItemCount() != 1 {
			t.Errorf("the directory holds %v at revision %d, with %v", s.Identity, s.State.Revision(), s.State.Member("a"))
		}
		must(t, s.Close())
	}
}

func TestAClockBehindTheLastRestoreIsRefused(t *testing.T) {
	m := sample(t)
	m.BeginHistory(noon, 0, "restored")
	dir := t.TempDir()
	if _, err := restore(tempFile(t, encode(t, m, Format)), dir, Plan{Now: noon.Add(-time.Hour)}); !strings.Contains(fmt.Sprint(err), "set the clock") || names(t, dir) != nil {
		t.Errorf("got %v and %q", err, names(t, dir))
	}
}

func TestRestoreTakesOnlyAnUnusedDirectory(t *testing.T) {
	file, plan := tempFile(t, encode(t, sample(t), Format)), Plan{Now: noon}
	other := filepath.Dir(tempFile(t, nil))
	if _, err := restore(file, other, plan); !strings.Contains(fmt.Sprint(err), "is not empty") || len(names(t, other)) != 1 {
		t.Errorf("a directory with another file gives %v, and holds %q", err, names(t, other))
	}

	// This is a fresh volume after a crash in the middle of a restore.
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	must(t, raftnode.CheckUnused(dir))
	locked, err := raftnode.OpenDir(dir, 1)
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "raft-1"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "raft-1", "snapshot"), []byte("half"), 0o600))
	if _, err := restore(file, dir, plan); !errors.Is(err, raftnode.ErrDirLocked) {
		t.Errorf("a directory in use gives %v", err)
	}
	must(t, locked.Close())
	_, err = restore(file, dir, plan)
	must(t, err)

	first, err := raftnode.ReadIdentity(dir)
	must(t, err)
	_, err = restore(file, dir, plan)
	if second, _ := raftnode.ReadIdentity(dir); !strings.Contains(fmt.Sprint(err), "already holds") || second != first {
		t.Errorf("a second restore gives %v, and turns %v into %v", err, first, second)
	}
}
