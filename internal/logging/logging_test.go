package logging

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestFormatsAndLevels(t *testing.T) {
	var out bytes.Buffer
	logger, err := New(&out, " JSON ", "Warn")
	if err != nil {
		t.Fatal(err)
	}
	logger.Info("hidden")
	logger.With("node", 1).Warn("shown", "after", 1500*time.Millisecond)
	var line map[string]any
	if err := json.Unmarshal(out.Bytes(), &line); err != nil {
		t.Fatalf("%v in %s", err, &out)
	}
	if line["msg"] != "shown" || line["node"] != 1.0 || line["after"] != "1.5s" {
		t.Errorf("got %v", line)
	}
}

func TestUsersTextStaysOnOneLine(t *testing.T) {
	var out bytes.Buffer
	logger, _ := New(&out, "text", "info")
	logger.Info("member registered", "member", "a\nlevel=ERROR \x1b[2J")
	if got := out.String(); strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}

func TestUnknownSettingsAreNamed(t *testing.T) {
	if _, err := New(nil, "xml", "info"); err == nil || !strings.Contains(err.Error(), `"xml" is unknown; use text or json`) {
		t.Errorf("format: %v", err)
	}
	if _, err := New(nil, "text", "loud"); err == nil || !strings.Contains(err.Error(), `"loud" is unknown; use debug`) {
		t.Errorf("level: %v", err)
	}
}

func TestStormIsCutAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		logger, _ := New(&out, "text", "info")
		for i := range 10_000 {
			logger.With("member", i).Warn("member is dead")
		}
		logger.Info("leader changed")
		time.Sleep(window)
		synctest.Wait()
		logger.Warn("member is dead")
		for text, want := range map[string]int{
			`msg="member is dead"`: maxLines + 1,
			`msg="leader changed"`: 1,
			`level=WARN msg="log lines dropped" message="member is dead" dropped=9950` + "\n": 1,
		} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%d lines with %s, want %d", got, text, want)
			}
		}
	})
}

func TestStormOfDifferentMessagesIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		logger, _ := New(&out, "text", "info")
		for i := range 1000 {
			logger.Info(fmt.Sprint("message ", i))
		}
		time.Sleep(window)
		synctest.Wait()
		written := maxMessages + maxLines
		if got := out.String(); strings.Count(got, "\n") != written+1 || !strings.HasSuffix(got, fmt.Sprintf("dropped=%d\n", 1000-written)) {
			t.Errorf("got %s", got)
		}
	})
}
