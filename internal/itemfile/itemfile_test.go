package itemfile

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// A bench is a followed file, and a clock that moves only with the polls.
type bench struct {
	*testing.T
	*File
	now time.Time
}

func open(t *testing.T, content string) *bench {
	b := &bench{T: t, File: &File{path: filepath.Join(t.TempDir(), "items")}}
	b.write(content)
	var err error
	b.File, err = Open(b.path)
	b.must(err)
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) write(content string) { b.must(os.WriteFile(b.path, []byte(content), 0o600)) }

func (b *bench) rename(content string) {
	b.must(os.WriteFile(b.path+".new", []byte(content), 0o600))
	b.must(os.Rename(b.path+".new", b.path))
}

// expect polls for a time, checks the items as a caller would have them, and returns the errors.
func (b *bench) expect(d time.Duration, want Items) (errs error) {
	b.Helper()
	got := b.Items()
	for range d / PollInterval {
		b.now = b.now.Add(PollInterval)
		changed, err := b.Poll(b.now)
		if errs = errors.Join(errs, err); changed {
			got = b.Items()
		}
	}
	if !maps.Equal(got, want) {
		b.Fatalf("got %v, want %v", got, want)
	}
	return errs
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const file = "shard/1\thot and\tcold\nshärd 2\n#3\n"
	want := Items{"shard/1": "hot and\tcold", "shärd 2": "", "#3": ""}
	texts := []string{file, "\ufeff" + file, strings.TrimSpace(file), file + file,
		strings.ReplaceAll(file, "\n", "\r\n"), strings.ReplaceAll(file, "\n", "\r"),
		"\n shard/1 \t hot and\tcold \n \t \n\tshärd 2\t\n#3\u00a0\n\n"}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(file)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, text)
	}
	for _, text := range texts {
		if got := open(t, text).Items(); !maps.Equal(got, want) {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"a\n\nsh\xe4rd\n":                 "line 3 is not plain UTF-8",
		"a\x00b\x00":                      "line 1 is not plain UTF-8",
		"\x1b[31ma":                       "line 1: the key \"\\x1b[31ma\" has a control character",
		"a\n\"b\"\t\"hot\"":               `line 2: the key "b" is in quotes`,
		"a\t1\na\t2":                      `line 2 gives the key "a" a second value`,
		"a\n" + strings.Repeat("k", 1025): "line 2: the item's key has 1025 bytes",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a\tb\n\n c \n")
	f.Fuzz(func(t *testing.T, text string) {
		items, err := Parse(text)
		if err != nil {
			return
		}
		var clean strings.Builder
		for _, item := range items.List() {
			clean.WriteString(item.Key + "\t" + item.Value + "\n")
		}
		if again, err := Parse(clean.String()); err != nil || !maps.Equal(again, items) {
			t.Fatalf("%q became %q: %v", items, again, err)
		}
	})
}

func TestOpenWaitsForAFileThatIsBeingWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := open(t, "old\n")
		b.write("")
		b.must(os.Chtimes(b.path, time.Now(), time.Now()))
		time.AfterFunc(quietTime/2+time.Millisecond, func() { b.write("a\n") })
		f, err := Open(b.path)
		if err != nil || !maps.Equal(f.Items(), Items{"a": ""}) {
			t.Fatalf("got %v, %v", f, err)
		}
	})
}

func TestRenameIsTakenPromptly(t *testing.T) {
	b := open(t, "a\nb\n")
	b.rename("b\tnew\nc\n")
	b.must(b.expect(2*PollInterval, Items{"b": "new", "c": ""}))
	b.rename("")
	b.must(b.expect(2*quietTime, Items{}))
}

func TestRewriteDropsNothingUntilItIsQuiet(t *testing.T) {
	b := open(t, "a\nb\n")
	b.write("")
	if err := b.expect(time.Hour/100, Items{"a": "", "b": ""}); !errors.Is(err, errTruncated) {
		t.Fatalf("got %v, want the warning", err)
	}
	b.write("c\nhalf-a-k")
	b.must(b.expect(quietTime/2, Items{"a": "", "b": "", "c": ""}))
	b.write("c\nhalf-a-key\nb")
	b.must(b.expect(2*quietTime, Items{"b": "", "c": "", "half-a-key": ""}))
	b.write("\n")
	b.must(b.expect(2*quietTime, Items{}))
}

func TestMissingOrMalformedFileKeepsItsItems(t *testing.T) {
	b := open(t, "a\n")
	b.must(os.Remove(b.path))
	if err := b.expect(2*quietTime, Items{"a": ""}); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
	b.rename("b\n\xff\n")
	if err := b.expect(2*quietTime, Items{"a": ""}); err == nil {
		t.Fatal("the bad line was not reported")
	}
	b.rename("b\n")
	b.must(b.expect(2*PollInterval, Items{"b": ""}))
}
