package output

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/apijson"
)

// marshal returns the message as HTTP would, with more escapes for a terminal's sake.
func marshal(m proto.Message) (string, error) {
	line, err := apijson.Marshal(m)
	return escape(string(line), func(r rune) string { return fmt.Sprintf(`\u%04x`, r) }), err
}

// JSON writes a message as one line.
func JSON(w io.Writer, m proto.Message) error {
	text, err := marshal(m)
	if err == nil {
		_, err = fmt.Fprintln(w, text)
	}
	return err
}

// A JSONList writes the pages of a listing as the one message that would hold them all, without
// holding them. The entries must be the first field of a page.
type JSONList struct {
	w       *bufio.Writer
	begun   bool
	entries int
}

// NewJSONList returns a list that has written nothing yet.
func NewJSONList(w io.Writer) *JSONList { return &JSONList{w: bufio.NewWriterSize(w, bufferBytes)} }

// Page writes a page's entries, and for the last page its other fields too. A listing that fails
// midway therefore never looks like a whole one.
func (l *JSONList) Page(page proto.Message, last bool) error {
	m := page.ProtoReflect()
	field := m.Descriptor().Fields().Get(0)
	opening := fmt.Sprintf(`{%q:[`, field.JSONName())
	if !l.begun {
		l.begun = true
		_, _ = l.w.WriteString(opening) // The writer keeps its first error for Flush.
	}
	list := m.Get(field).List()
	for i := range list.Len() {
		entry, err := marshal(list.Get(i).Message().Interface())
		if err != nil {
			return err
		}
		if l.entries++; l.entries > 1 {
			_ = l.w.WriteByte(',')
		}
		_, _ = l.w.WriteString(entry)
	}
	if last {
		rest := m.New()
		for other, value := range m.Range {
			if other != field {
				rest.Set(other, value)
			}
		}
		text, err := marshal(rest.Interface())
		if err != nil {
			return err
		}
		_, _ = l.w.WriteString(strings.TrimPrefix(text, opening) + "\n")
	}
	return l.w.Flush()
}
