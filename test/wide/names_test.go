//go:build linux

package wide

import (
	"bytes"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// These functions take from an answer the names by which it is checked. Parsing large answers in
// full would take most of a run.

// inMessage returns a field of the message, or else of each entry of its first field.
func inMessage(answer proto.Message, field string) (names []string) {
	m := answer.ProtoReflect()
	fields := m.Descriptor().Fields()
	if own := fields.ByJSONName(field); own != nil {
		return []string{m.Get(own).String()}
	}
	entries, theirs := m.Get(fields.Get(0)).List(), fields.Get(0).Message().Fields().ByJSONName(field)
	for i := range entries.Len() {
		names = append(names, entries.Get(i).Message().Get(theirs).String())
	}
	return names
}

// inJSON returns each value of a field whose values are strings without escapes.
func inJSON(text []byte, field string) []string {
	return between(text, fmt.Sprintf(`%q:"`, field), `"`)
}

func between(text []byte, start, end string) (names []string) {
	for _, rest := range bytes.Split(text, []byte(start))[1:] {
		name, _, _ := bytes.Cut(rest, []byte(end))
		names = append(names, string(name))
	}
	return names
}

// column returns a function that reads a column of a table, after so many lines of header.
func column(index, header int) func([]byte) []string {
	return func(text []byte) (names []string) {
		for line := range strings.Lines(string(text)) {
			names = append(names, strings.Fields(line)[index])
		}
		return names[min(header, len(names)):]
	}
}

// labelled returns a function that reads the values of the lines with the label.
func labelled(label string) func([]byte) []string {
	return func(text []byte) []string {
		values := between(append([]byte("\n"), text...), "\n"+label, "\n")
		for i, value := range values {
			values[i] = strings.TrimSpace(value)
		}
		return values
	}
}

// set sets a field that the message may not have.
func set(message proto.Message, field protoreflect.Name, value any) {
	m := message.ProtoReflect()
	if f := m.Descriptor().Fields().ByName(field); f != nil {
		m.Set(f, protoreflect.ValueOf(value))
	}
}
