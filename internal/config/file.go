package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/knadh/koanf/parsers/yaml"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/pflag"

	"github.com/rollcall/rollcall/internal/textfile"
)

// listKeys are the settings that the file may give as YAML lists.
var listKeys = []string{"voters", "bootstrap-servers"}

// applyFile sets each flag that has no value yet from the YAML file.
func applyFile(flags *pflag.FlagSet, path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	text = strings.ReplaceAll(text, "\u00a0", " ") // Text pasted from a web page has no-break spaces.
	file := koanf.New(".")
	if err := file.Load(rawbytes.Provider([]byte(text)), yaml.Parser()); err != nil {
		return fmt.Errorf(`%w; write one "key: value" a line, in UTF-8`, err)
	}
	var keys []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, isSetting := flag.Value.(value); isSetting {
			keys = append(keys, flag.Name)
		}
	})
	entries := file.Raw()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if !slices.Contains(keys, key) {
			return fmt.Errorf("unknown key %q; did you mean %q?", key, Nearest(key, keys))
		}
		if entries[key] == nil {
			continue
		}
		flag := flags.Lookup(key)
		text, err := flagText(flag, entries[key])
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		if err := fill(flag, key, text); err != nil {
			return err
		}
	}
	return nil
}

// flagText spells a YAML value as it would be given to the flag.
func flagText(flag *pflag.Flag, entry any) (string, error) {
	switch entry := entry.(type) {
	case string:
		return entry, nil
	case map[string]any:
		return "", errors.New("write a plain value; settings are not nested")
	case []any:
		if !slices.Contains(listKeys, flag.Name) {
			return "", errors.New("write one value, not a list")
		}
		texts := make([]string, len(entry))
		for i, element := range entry {
			var err error
			if texts[i], err = flagText(flag, element); err != nil {
				return "", err
			}
		}
		return strings.Join(texts, ","), nil
	}
	if flag.Value.Type() == "string" {
		// The spelling is lost by now: 0123 has become 83.
		return "", fmt.Errorf("YAML does not read the value as text, but as %v; put it in quotes", entry)
	}
	if number, ok := entry.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64), nil
	}
	return fmt.Sprint(entry), nil
}

// Nearest returns the name that is the fewest edits from the word. There must be at least one.
func Nearest(word string, names []string) string {
	word = strings.ToLower(word)
	return slices.MinFunc(names, func(a, b string) int {
		return levenshtein.ComputeDistance(word, a) - levenshtein.ComputeDistance(word, b)
	})
}
