package membership

import (
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// An index lists names under headings: members or roles under their groups, roles under their candidates.
type index struct{ *btree.BTreeG[listing] }

type listing struct{ heading, name string }

func (a listing) less(b listing) bool {
	if order := strings.Compare(a.heading, b.heading); order != 0 {
		return order < 0
	}
	return a.name < b.name
}

func newIndex() index {
	return index{btree.NewBTreeGOptions(listing.less, btree.Options{NoLocks: true})}
}

func (x index) copy() index { return index{x.Copy()} }

// relist moves a name from one list of headings to the next. Most changes add, remove or move one,
// so it passes over the start and the end that the two share.
func relist[T any](x index, name string, old, next []T, heading func(T) string) {
	for len(old) > 0 && len(next) > 0 && heading(old[0]) == heading(next[0]) {
		old, next = old[1:], next[1:]
	}
	for len(old) > 0 && len(next) > 0 && heading(old[len(old)-1]) == heading(next[len(next)-1]) {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	for _, h := range old {
		if len(next) > 0 && heading(h) == heading(next[0]) {
			next = next[1:]
		} else {
			x.Delete(listing{heading(h), name})
		}
	}
	for _, h := range next {
		x.Set(listing{heading(h), name})
	}
}

// names yields those under any of the headings, once each and in order, from "from" on.
func (x index) names(from string, headings ...string) iter.Seq[string] {
	type head struct {
		btree.IterG[listing]
		listing
	}
	return func(yield func(string) bool) {
		var heads []*head
		for _, heading := range headings {
			if h := (&head{IterG: x.Iter()}); h.Seek(listing{heading, from}) && h.Item().heading == heading {
				h.listing, heads = h.Item(), append(heads, h)
			}
		}
		for len(heads) > 0 {
			least := slices.MinFunc(heads, func(a, b *head) int { return strings.Compare(a.name, b.name) }).name
			if !yield(least) {
				return
			}
			heads = slices.DeleteFunc(heads, func(h *head) bool {
				if h.name != least {
					return false
				}
				if !h.Next() || h.Item().heading != h.heading {
					return true
				}
				h.listing = h.Item()
				return false
			})
		}
	}
}
