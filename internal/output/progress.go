package output

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

// logInterval is the least time between two lines of progress in a file or pipe.
const logInterval = 2 * time.Second

// Progress shows how long work is going: on a terminal as one line that is rewritten, and elsewhere
// as an occasional line.
type Progress struct {
	w       io.Writer
	columns int // Zero unless w is a terminal.
	line    string
	shown   time.Time
}

// NewProgress returns a Progress that writes to f.
func NewProgress(f *os.File) *Progress {
	columns, _, _ := term.GetSize(int(f.Fd()))
	return &Progress{w: f, columns: max(columns, 0), shown: time.Now()}
}

// Show replaces what was shown before.
func (p *Progress) Show(text string) {
	line := Text(text)
	switch {
	case line == p.line:
		return
	case p.columns > 0:
		fmt.Fprintf(p.w, "\r\x1b[K%.*s", p.columns-1, line)
	case time.Since(p.shown) >= logInterval:
		fmt.Fprintln(p.w, line)
	default:
		return
	}
	p.line, p.shown = line, time.Now()
}

// Clear takes the line off the terminal.
func (p *Progress) Clear() {
	if p.columns > 0 && p.line != "" {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
	p.line = ""
}
