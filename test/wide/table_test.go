//go:build linux

package wide

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A way is an interface through which a feature is used.
type way string

const (
	byClient  way = "Go client"
	byGRPC    way = "gRPC"
	byHTTP    way = "HTTP"
	byCLI     way = "CLI"
	byCLIJSON way = "CLI, JSON"
)

var allWays = []way{byClient, byGRPC, byHTTP, byCLI, byCLIJSON}

// A table has a row for each feature and a column for each way. A cell has a time for each size.
type table struct {
	title    string
	features []string
	cells    map[cell][]string
}

type cell struct {
	feature string
	way     way
}

func (t *table) add(feature string, w way, took time.Duration) {
	if t.cells == nil {
		t.cells = map[cell][]string{}
	}
	if !slices.Contains(t.features, feature) {
		t.features = append(t.features, feature)
	}
	ms, decimals := took.Seconds()*1000, 0
	if ms < 1 {
		decimals = 2
	} else if ms < 10 {
		decimals = 1
	}
	t.cells[cell{feature, w}] = append(t.cells[cell{feature, w}], strconv.FormatFloat(ms, 'f', decimals, 64))
}

// String returns the table as Markdown.
func (t *table) String() string {
	var text strings.Builder
	row := func(first string, next func(way) string) {
		for _, w := range allWays {
			first += " | " + cmp.Or(next(w), "-")
		}
		fmt.Fprintf(&text, "| %s |\n", first)
	}
	text.WriteString(t.title + "\n\n")
	row("feature", func(w way) string { return string(w) })
	row("---", func(way) string { return "---" })
	for _, feature := range t.features {
		row(feature, func(w way) string { return strings.Join(t.cells[cell{feature, w}], " / ") })
	}
	return text.String()
}
