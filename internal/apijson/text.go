package apijson

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Close ends an object or array in which a comma was put after every entry.
func Close(b []byte, bracket byte) []byte {
	if b[len(b)-1] == ',' {
		b = b[:len(b)-1]
	}
	return append(b, bracket)
}

// Roomy doubles a long text's capacity when it is nearly used up. Append alone adds a quarter, and
// so would copy a listing five times over.
func Roomy(b []byte) []byte {
	if cap(b)-len(b) < len(b)/16 {
		return slices.Grow(b, len(b))
	}
	return b
}

// escapes holds the spelling of each byte that cannot stand for itself in a string.
var escapes = func() (all [256]string) {
	for c := range ' ' {
		all[c] = fmt.Sprintf(`\u%04x`, c)
	}
	all['"'], all['\\'], all['\b'], all['\f'], all['\n'], all['\r'], all['\t'] = `\"`, `\\`, `\b`, `\f`, `\n`, `\r`, `\t`
	return all
}()

// AppendString appends a string in quotes.
func AppendString(b []byte, s string) []byte {
	if !utf8.ValidString(s) {
		s = strings.ToValidUTF8(s, "\uFFFD")
	}
	b = append(b, '"')
	from := 0
	for i := range len(s) {
		if escape := escapes[s[i]]; escape != "" {
			b, from = append(append(b, s[from:i]...), escape...), i+1
		}
	}
	return append(append(b, s[from:]...), '"')
}

func appendTime(b []byte, t *timestamppb.Timestamp) []byte {
	at := t.AsTime()
	b = at.AppendFormat(append(b, '"'), time.RFC3339)
	return append(appendFraction(b[:len(b)-len("Z")], int64(at.Nanosecond())), `Z"`...)
}

func appendDuration(b []byte, d *durationpb.Duration) []byte {
	seconds, nanos := d.GetSeconds(), int64(d.GetNanos())
	if b = append(b, '"'); seconds < 0 || nanos < 0 {
		b, seconds, nanos = append(b, '-'), -seconds, -nanos
	}
	return append(appendFraction(strconv.AppendInt(b, seconds, 10), nanos), `s"`...)
}

// appendFraction appends a fraction of a second with 0, 3, 6 or 9 digits.
func appendFraction(b []byte, nanos int64) []byte {
	if nanos == 0 {
		return b
	}
	digits := 1e9 + nanos // The 1 keeps the leading zeros, and makes way for the point.
	for digits%1000 == 0 {
		digits /= 1000
	}
	point := len(b)
	b = strconv.AppendInt(b, digits, 10)
	b[point] = '.'
	return b
}
