package bootstrap

import (
	"slices"
	"strings"
	"testing"
)

func wantRefusal(t *testing.T, input string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: got %v, want an error with %q", input, err, cause)
	}
}

func TestAddressesAreCleaned(t *testing.T) {
	for text, want := range map[string]string{
		"PLAINTEXT://My_Domain.com:8080":     "My_Domain.com:8080",
		"[::1]:1234":                         "[::1]:1234",
		"[fe80::b1da:69ca:57f7:63d8%3]:5678": "[fe80::b1da:69ca:57f7:63d8%3]:5678",
		"\ufeff http://ctl-1:07400/\r\n":     "ctl-1:7400",
		"no-such-host.invalid:1":             "no-such-host.invalid:1",
	} {
		if got, err := ParseAddress(text); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadAddressesAreRefusedWithTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"ho)st:9092":                      "neither a name nor",
		"ho(st:9092":                      "neither a name nor",
		"PLAINTEXT://mydo(main).com:8080": "neither a name nor",
		"[a:b]:1":                         "neither a name nor",
		"[fe80::1%\x1b]:1":                "neither a name nor",
		":9092":                           "no host",
		"::1:9092":                        "in brackets",
		"":                                "not host:port",
		"ctl-1":                           "not host:port",
		"ctl-1:":                          "1 to 65535",
		"ctl-1:0":                         "1 to 65535",
		"ctl-1:65536":                     "1 to 65535",
		"ctl-1:http":                      "1 to 65535",
	} {
		_, err := ParseAddress(text)
		wantRefusal(t, text, err, cause)
	}
}

func TestWildcardsCannotBeAdvertised(t *testing.T) {
	for _, text := range []string{"0.0.0.0:7400", "[::]:7400", "[::ffff:0.0.0.0]:7400", "[::%eth0]:7400"} {
		_, err := ParseAdvertised(text)
		wantRefusal(t, text, err, "wildcard")
	}
}

func TestServersCountDownFromMinusTwo(t *testing.T) {
	two := []Node{{-2, "kafka1:9092"}, {-3, "kafka2:9092"}}
	for list, want := range map[string][]Node{
		"":                        nil,
		" ,\n":                    nil,
		"kafka1:9092,kafka2:9092": two,
		"\ufeffkafka1:9092 ,\r\n\r\n kafka2:9092,": two,
		"kafka1:9092,KAFKA1:9092,kafka2:9092":      two,
	} {
		if got, err := ParseServers(list); !slices.Equal(got, want) || err != nil {
			t.Errorf("%q: got %v, %v; want %v", list, got, err, want)
		}
	}
	for list, cause := range map[string]string{"a:1,b": `"b" is not host:port`, "1@a:1": "takes no node id"} {
		_, err := ParseServers(list)
		wantRefusal(t, list, err, cause)
	}
}

func TestVotersKeepTheirIDs(t *testing.T) {
	for list, want := range map[string][]Node{
		"":                 nil,
		"1@127.0.0.1:9092": {{1, "127.0.0.1:9092"}},
		"1@kafka1:9092,":   {{1, "kafka1:9092"}},
		"1@kafka1:9092,2@kafka2:9092,3@kafka3:9092": {{1, "kafka1:9092"}, {2, "kafka2:9092"}, {3, "kafka3:9092"}},
		" 7 @ [::1]:1\r\n0@grpc://b:2\r\n":          {{7, "[::1]:1"}, {0, "b:2"}},
	} {
		if got, err := ParseVoters(list); !slices.Equal(got, want) || err != nil {
			t.Errorf("%q: got %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestBadVotersAreRefusedWithTheCause(t *testing.T) {
	for list, cause := range map[string]string{
		"1":                           "not id@host:port",
		"1@":                          "not host:port",
		"1:":                          "not id@host:port",
		"blah@":                       "needs a node id",
		"1@kafka1":                    "not host:port",
		"1@kafka1:9092,2":             "not id@host:port",
		"1@kafka1:9092,2@":            "not host:port",
		"1@kafka1:9092,2@blah":        "not host:port",
		"1@kafka1:9092,2@blah,":       "not host:port",
		"1@kafka1:9092:1@kafka2:9092": "not id@host:port",
		"1@a:1,1@b:1":                 "listed twice",
		"1@a:1,2@A:1":                 "both have the address",
		"-1@a:1":                      "needs a node id",
		"2147483648@a:1":              "needs a node id",
		"1@:9092":                     "no host",
		"1@::1:9092":                  "in brackets",
		"1@0.0.0.0:9092":              "wildcard",
	} {
		_, err := ParseVoters(list)
		wantRefusal(t, list, err, cause)
	}
}

// Whatever is accepted is already clean: written out again, it reads the same.
func FuzzLists(f *testing.F) {
	for _, seed := range []string{"a:1,b:2,", "1@a:1, 2 @ [::1%x]:2", "x://[a]:01/", "\ufeff", "1@a:1:1@b:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		roundTrip(t, list, ParseVoters, Node.String)
		roundTrip(t, list, ParseServers, func(n Node) string { return n.Address })
	})
}

func roundTrip(t *testing.T, list string, parse func(string) ([]Node, error), format func(Node) string) {
	nodes, err := parse(list)
	if err != nil {
		if nodes != nil || strings.ContainsAny(err.Error(), "\x1b\n\r") {
			t.Fatalf("%q: refused with %v and %q", list, nodes, err)
		}
		return
	}
	var written []string
	for _, n := range nodes {
		written = append(written, format(n))
	}
	if again, err := parse(strings.Join(written, ",")); err != nil || !slices.Equal(again, nodes) {
		t.Fatalf("%q gave %v, and that gave %v, %v", list, nodes, again, err)
	}
}
