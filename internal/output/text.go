// Package output writes the API's messages as tables for people and as JSON for programs. Whatever
// it is given stays text: no character that a terminal would act on is written as it is.
package output

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// acts reports whether a terminal would act on the character, or reorder the line for it.
func acts(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape replaces each character that acts with its spelling.
func escape(text string, spell func(rune) string) string {
	if !strings.ContainsFunc(text, acts) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if acts(r) {
			b.WriteString(spell(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Text returns the text as one harmless line, with escapes such as \n and \x1b.
func Text(text string) string {
	return escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// Enum spells a value such as MEMBER_STATE_ALIVE without its prefix, as "alive".
func Enum(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(value.String(), prefix), "_", " "))
}

// Pairs spells a map as "a=1,b=2", in order of key.
func Pairs[V any](m map[string]V) string {
	keys := slices.AppendSeq(make([]string, 0, len(m)), maps.Keys(m))
	slices.Sort(keys)
	text := make([]byte, 0, 32*len(m))
	for i, key := range keys {
		if i > 0 {
			text = append(text, ',')
		}
		text = fmt.Append(append(append(text, key...), '='), m[key])
	}
	return string(text)
}

// Time spells a time in the local zone, to the millisecond. Nil gives nothing.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format("2006-01-02T15:04:05.000Z07:00")
}

// Ago spells how long before now a time was. Nil gives nothing.
func Ago(t *timestamppb.Timestamp, now time.Time) string {
	if t == nil {
		return ""
	}
	return Span(max(now.Sub(t.AsTime()), 0)) + " ago"
}

// Moment spells a time both ways. Nil gives nothing.
func Moment(t *timestamppb.Timestamp, now time.Time) string {
	if t == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s)", Time(t), Ago(t, now))
}

// Span spells a duration no more exactly than a reader cares for.
func Span(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Count spells a number of things, such as "1 role" or "2 roles".
func Count[N ~int | ~int32 | ~uint32 | ~uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
