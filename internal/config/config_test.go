package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

// load reads settings from a command line, and from a file with this content unless it is empty.
func load(t *testing.T, line, file string) (Settings, error) {
	t.Helper()
	args := strings.Fields(line)
	if file != "" {
		path := filepath.Join(t.TempDir(), "rollcall.yaml")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--config", path)
	}
	s, flags := Default(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
	s.Bind(flags)
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	err := s.Load(flags)
	return s, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	t.Setenv("ROLLCALL_NODE_ID", "20")
	t.Setenv("ROLLCALL_RETENTION", " 2m ")
	t.Setenv("ROLLCALL_DATA_DIR", "")
	t.Setenv("ROLLCALL_PORT", "tcp://10.0.0.1:7400") // Kubernetes adds such variables.
	got, err := load(t, "--node-id 010", "node-id: 30\nretention: 3m\ndata-dir: /srv/rollcall\n")
	want := Default()
	want.NodeID, want.Retention, want.DataDir = 10, 2*time.Minute, "/srv/rollcall"
	if err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const file = "# A node.\nnode-id: 2\nvoters:\n  - 1@a.invalid:7400\n  - 2@b.invalid:7400\npprof: yes\nadvertise:\nfeed-bytes: 1 MiB\nmax-items: 1e6\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	if err != nil {
		t.Fatal(err)
	}
	want := Default()
	want.NodeID, want.Voters, want.Pprof, want.FeedBytes, want.MaxItems = 2, "1@a.invalid:7400,2@b.invalid:7400", true, 1<<20, 1_000_000
	for name, text := range map[string]string{
		"plain": file, "BOM": "\ufeff" + file, "UTF-16": utf16,
		"pasted": strings.ReplaceAll(file, " ", "\u00a0"),
		"CRLF":   strings.ReplaceAll(file, "\n", "\r\n"),
		"spaces": strings.ReplaceAll(file, "\n", "  \n\n"),
	} {
		if got, err := load(t, "", text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ line, file, want string }{
		{"", "sesion-timeout: 1s", `unknown key "sesion-timeout"; did you mean "session-timeout"?`},
		{"", "NODE_ID: 1", `did you mean "node-id"?`},
		{"", "config: other.yaml", `unknown key "config"`},
		{"", "session-timeout: 5", `session-timeout is "5": write a duration above zero with its unit`},
		{"", "cluster-id: 0123", "put it in quotes"},
		{"", "listen: [a, b]", "not a list"},
		{"", "listen: {host: a}", "not nested"},
		{"", "node-id: 1\nnode-id: 2", "already defined"},
		{"", "node-id=1", `write one "key: value" a line`},
		{"", "voter: maybe", "write true or false"},
		{"--config /no/such/file", "", "no such file"},
		{"--heartbeat-interval 0s", "", "above zero"},
		{"--retention -1s", "", "above zero"},
		{"--missed-heartbeats 0", "", "--missed-heartbeats is 0"},
		{"--node-id -1", "", "0 or more"},
		{"--node-id 4294967297", "", "too large"},
		{"--max-state-bytes 99999999999GiB", "", "too large"},
		{"--session-timeout 2m", "", "--max-session-timeout is 1m0s; it must be at least --session-timeout"},
		{"--session-timeout 50ms", "", "at least the shortest possible, 100ms"},
		{"--heartbeat-interval 6s", "", "at least --heartbeat-interval"},
		{"--voters 1@a:1", "", "--node-id is required"},
		{"", "bootstrap-servers: [a:1]", "--node-id is required"},
		{"--node-id 2 --voters 1@a:1", "", "does not list node 2"},
		{"--node-id 1 --voters a:1", "", "--voters: "},
		{"--node-id 1 --voters 1@a:1 --bootstrap-servers a:1", "", "only one"},
		{"--voter", "", "--voter needs --bootstrap-servers"},
		{"--listen 10.0.0.1:7400", "", "add --insecure"},
		{"--http-listen :7480", "", "--http-listen :7480 is not loopback"},
		{"--listen 0.0.0.0:7400 --insecure", "", "add --advertise"},
		{"--advertise [::]:7400", "", "wildcard"},
		{"--listen 127.0.0.1", "", "write host:port"},
		{"--listen 127.0.0.1:7480", "", "both use port 7480"},
		{"--log-level loud", "", "--log-level"},
	} {
		if _, err := load(t, c.line, c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q with file %q: got %v, want %q", c.line, c.file, err, c.want)
		}
	}
}

func TestBadVariableIsNamed(t *testing.T) {
	t.Setenv("ROLLCALL_LEADER_TIMEOUT", "soon")
	if _, err := load(t, "", ""); err == nil || !strings.Contains(err.Error(), `ROLLCALL_LEADER_TIMEOUT is "soon"`) {
		t.Fatal(err)
	}
}

func TestGoodSettingsPass(t *testing.T) {
	for _, line := range []string{
		"", "--node-id 0", "--listen 127.0.0.1:0 --http-listen 127.0.0.1:0", "--listen [::1]:7400 --http-listen localhost:7480",
		"--listen :7400 --insecure --advertise unknown.invalid:7400", "--node-id 4 --bootstrap-servers a.invalid:1 --voter",
	} {
		if _, err := load(t, line, ""); err != nil {
			t.Errorf("%q: %v", line, err)
		}
	}
}

func TestValidateRefusesEveryZeroInterval(t *testing.T) {
	for field := range reflect.TypeFor[Settings]().Fields() {
		if field.Type != reflect.TypeFor[time.Duration]() {
			continue
		}
		s := Default()
		reflect.ValueOf(&s).Elem().FieldByIndex(field.Index).SetZero()
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), "--"+field.Tag.Get("koanf")+" is 0s") {
			t.Errorf("%s: %v", field.Name, err)
		}
	}
}

func TestManualListsEverySettingWithItsDefault(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	s, flags := Default(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
	s.Bind(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		row := "| `" + flag.Name + "` |"
		if flag.DefValue != "" {
			row += " `" + flag.DefValue + "` |"
		}
		if flag.Name != fileFlag && !strings.Contains(string(manual), row) {
			t.Errorf("the manual lacks the row %s", row)
		}
	})
}
