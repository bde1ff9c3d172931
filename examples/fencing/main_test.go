package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/rollcalltest"
)

func TestTheLedgerRefusesAWriteThatOutlivedItsPrimary(t *testing.T) {
	var out strings.Builder
	if err := run(rollcalltest.Start(t).Addr(), &out); err != nil {
		t.Fatal(err)
	}
	const want = `accepted alice's first write, with token N
accepted bob's write, with token N
refused  alice's delayed write: token N is fenced off by token N
the controllers agree: token N is not current: "bob" holds role "example/bookkeeper" with token N
`
	if got := regexp.MustCompile(`\d+`).ReplaceAllString(out.String(), "N"); got != want {
		t.Fatalf("the output is\n%s\nwant\n%s", got, want)
	}
}
