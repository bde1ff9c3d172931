//go:build linux

package harness

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxLines bounds what is kept of one stream; the older half goes when it is reached.
const maxLines = 1 << 20

// A Line is one line of output, and when the test received it.
type Line struct {
	Text string
	At   time.Time
}

// An Output collects one stream of a process.
type Output struct {
	mu      sync.Mutex
	lines   []Line
	partial []byte
}

func (o *Output) Write(p []byte) (int, error) {
	now := time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.partial = append(o.partial, p...)
	for {
		line, rest, found := bytes.Cut(o.partial, []byte("\n"))
		if !found {
			return len(p), nil
		}
		if len(o.lines) == maxLines {
			o.lines = slices.Clone(o.lines[maxLines/2:])
		}
		o.lines, o.partial = append(o.lines, Line{string(line), now}), rest
	}
}

// Lines returns the complete lines so far.
func (o *Output) Lines() []Line {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clip(o.lines)
}

// Find returns the first line that contains all the words.
func (o *Output) Find(words ...string) (Line, bool) {
	for _, line := range o.Lines() {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line.Text, word) }) {
			return line, true
		}
	}
	return Line{}, false
}

// String returns the complete lines so far.
func (o *Output) String() string { return joinLines(o.Lines(), "") }

func joinLines(lines []Line, timeLayout string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line.At.Format(timeLayout) + line.Text + "\n")
	}
	return text.String()
}
