package membership

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAnIndexYieldsTheNamesUnderAnyHeadingOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[a-c]{0,2}`)
		words := rapid.SliceOfNDistinct(word, 0, 8, rapid.ID)
		x, model := newIndex(), map[string][]string{}
		for range 60 {
			name, next := rapid.StringMatching(`[a-z]`).Draw(t, "name"), words.Draw(t, "headings")
			relist(x, name, model[name], next, rapid.ID)
			model[name] = next

			from, asked := word.Draw(t, "from"), words.Draw(t, "asked")
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(name string) bool {
				return name < from || !slices.ContainsFunc(asked, func(h string) bool { return slices.Contains(model[name], h) })
			})
			if got := slices.Collect(x.names(from, asked...)); !slices.Equal(got, want) {
				t.Fatalf("under %q from %q: got %q, want %q", asked, from, got, want)
			}
		}
	})
}
