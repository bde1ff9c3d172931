// Package itemfile reads a file of items, one key a line with an optional tab and value, and
// follows its edits. A file that is missing, malformed or being rewritten drops nothing.
package itemfile

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rollcall/rollcall/membership"
)

// Items maps keys to values.
type Items map[string]string

// Parse reads decoded text. Blank lines, and white space around a key or value, mean nothing.
func Parse(text string) (Items, error) {
	items := make(Items, strings.Count(text, "\n"))
	number := 0
	for line := range strings.Lines(text) {
		number++
		key, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if key, value = strings.TrimSpace(key), strings.TrimSpace(value); key == "" {
			continue
		}
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not plain UTF-8 text; save the file as UTF-8, with no NUL bytes", number)
		}
		if strings.ContainsFunc(key, unicode.IsControl) {
			return nil, fmt.Errorf("line %d: the key %q has a control character; remove it", number, key)
		}
		if len(key) > 1 && key[0] == '"' && key[len(key)-1] == '"' {
			return nil, fmt.Errorf("line %d: the key %s is in quotes, which would become part of it; save the file without them", number, key)
		}
		if err := membership.CheckItem(key, value); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if earlier, repeated := items[key]; repeated && earlier != value {
			return nil, fmt.Errorf("line %d gives the key %q a second value; keep one of them", number, key)
		}
		items[key] = value
	}
	return items, nil
}

// List returns the items in no particular order.
func (items Items) List() []membership.Item {
	list := make([]membership.Item, 0, len(items))
	for key, value := range items {
		list = append(list, membership.Item{Key: key, Value: value})
	}
	return list
}
