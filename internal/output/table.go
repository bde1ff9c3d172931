package output

import (
	"bufio"
	"cmp"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	// heldRows is how many rows a table holds back to choose its widths.
	heldRows = 1000
	// maxColumnWidth keeps one long cell from pushing all other rows apart. It is never cut.
	maxColumnWidth = 120
	columnGap      = 2
	bufferBytes    = 64 << 10
)

var padding = strings.Repeat(" ", maxColumnWidth+columnGap)

// A Table writes aligned rows in bounded memory: a column widens when a later row needs it.
// An empty cell is written as "-", so that rows split alike at white space.
type Table struct {
	w      *bufio.Writer
	rows   [][]string
	widths []int
}

// NewTable returns a table with this header, or with none.
func NewTable(w io.Writer, header ...string) *Table {
	t := &Table{w: bufio.NewWriterSize(w, bufferBytes)}
	if len(header) > 0 {
		t.Row(header...)
	}
	return t
}

// Row adds a row. Flush reports any failure to write it.
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = Text(cmp.Or(cell, "-"))
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], min(utf8.RuneCountInString(row[i]), maxColumnWidth))
	}
	if t.rows = append(t.rows, row); len(t.rows) > heldRows {
		t.writeRows()
	}
}

// Flush writes the rows that are held back. More may be added afterwards.
func (t *Table) Flush() error {
	t.writeRows()
	return t.w.Flush()
}

func (t *Table) writeRows() {
	for _, row := range t.rows {
		for i, cell := range row {
			_, _ = t.w.WriteString(cell) // The writer keeps its first error for Flush.
			if i < len(row)-1 {
				_, _ = t.w.WriteString(padding[:max(t.widths[i]-utf8.RuneCountInString(cell), 0)+columnGap])
			}
		}
		_ = t.w.WriteByte('\n')
	}
	t.rows = t.rows[:0]
}
