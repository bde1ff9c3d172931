//go:build linux && tools

// Package tools tests Rollcall with other projects' programs, which must be on PATH.
package tools

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/test/harness"
)

const alertRules = "../../docs/deploy/alerts.yml"

func TestMain(m *testing.M) { harness.Main(m) }

func prometheusProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s on PATH; on Debian, install the package prometheus", name)
	}
	return path
}

func promtool(t *testing.T, stdin []byte, args ...string) {
	t.Helper()
	command := exec.Command(prometheusProgram(t, "promtool"), args...)
	command.Stdin = bytes.NewReader(stdin)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

func fetch(address string) ([]byte, error) {
	response, err := http.Get(address)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// awaitValue waits until a query gives one series with the value.
func awaitValue(t *testing.T, prometheus, query, want string) {
	t.Helper()
	harness.Eventually(t, query+" = "+want, func() error {
		body, err := fetch("http://" + prometheus + "/api/v1/query?query=" + url.QueryEscape(query))
		if err != nil {
			return err
		}
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		if json.Unmarshal(body, &answer) != nil || len(answer.Data.Result) != 1 || answer.Data.Result[0].Value[1] != want {
			return fmt.Errorf("got %s", body)
		}
		return nil
	})
}

func TestPrometheusAcceptsTheAlertRules(t *testing.T) {
	promtool(t, nil, "check", "rules", alertRules)
	promtool(t, nil, "test", "rules", "testdata/alerts_test.yml")
}

const prometheusConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: rollcall
    static_configs: [{targets: [%q, %q, %q]}]
  - job_name: store
    http_sd_configs: [{url: %q, refresh_interval: 1s}]
    relabel_configs:
      - {source_labels: [__meta_rollcall_id], target_label: member}
      - {source_labels: [__meta_rollcall_label_k8s_io_zone], target_label: zone}
  - job_name: secured
    scheme: https
    tls_config: {ca_file: certs/admin/ca.crt, cert_file: certs/admin/tls.crt, key_file: certs/admin/tls.key}
    static_configs: [{targets: [%q]}]
`

// securedNode runs a lone node with TLS, which has the metrics of certificates and of a refused
// call, and returns its HTTP address.
func securedNode(t *testing.T, dir string) string {
	if made := harness.CLI(t, "certs", "init", "node", "--dir", dir+"/certs"); made.Code != 0 {
		t.Fatalf("certs init: %+v", made)
	}
	rpc, web := freeport.Address(t), freeport.Address(t)
	harness.Start(t, harness.Command{Name: "secured", Args: []string{harness.Binary(), "serve",
		"--data-dir", dir + "/node", "--tls-dir", dir + "/certs/node", "--listen", rpc, "--http-listen", web}}).AwaitLog("listening")
	if stranger := harness.CLI(t, "status", "--bootstrap-servers", rpc, "--tls-ca", dir+"/certs/admin/ca.crt"); stranger.Code != 1 {
		t.Fatalf("a caller without credentials: %+v", stranger)
	}
	return web
}

func TestPrometheusScrapesNodesAndDiscoversMembers(t *testing.T) {
	program := prometheusProgram(t, "prometheus")
	cluster := harness.New(t, harness.Options{})
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(w, "store_segments 42")
	}))
	defer store.Close()
	_, err := cluster.Client("store").Join(t.Context(), client.Member{
		ID: "store/7", Group: "store", Address: store.Listener.Addr().String(), Labels: map[string]string{"k8s.io/zone": "a"},
	})
	harness.Must(t, err)
	upstream := harness.New(t, harness.Options{Name: "east", Voters: 1})
	cluster.MustCLI("links", "set", "east", "--upstream", harness.Addresses(upstream.Nodes...))

	dir, address, nodes := t.TempDir(), freeport.Address(t), cluster.Nodes
	rules, err := filepath.Abs(alertRules)
	harness.Must(t, err)
	config := fmt.Appendf(nil, prometheusConfig, rules, nodes[0].HTTP, nodes[1].HTTP, nodes[2].HTTP, nodes[1].URL("/v1/prometheus/targets?group=store"), securedNode(t, dir))
	harness.Must(t, os.WriteFile(dir+"/prometheus.yml", config, 0o600))
	harness.Start(t, harness.Command{Name: "prometheus", Args: []string{program,
		"--config.file=" + dir + "/prometheus.yml", "--storage.tsdb.path=" + dir + "/data", "--web.listen-address=" + address}})

	awaitValue(t, address, `sum(up{job="rollcall"})`, "3")
	awaitValue(t, address, `rollcall_members{job="rollcall", state="alive"} and on (job, instance) rollcall_is_leader == 1`, "1")
	awaitValue(t, address, `store_segments{member="store/7", zone="a"}`, "42")

	ruleText, err := os.ReadFile(alertRules)
	harness.Must(t, err)
	for _, name := range regexp.MustCompile(`rollcall_\w+`).FindAllString(string(ruleText), -1) {
		awaitValue(t, address, "count("+name+") > bool 0", "1")
	}
	for _, n := range nodes {
		metrics, err := fetch(n.URL("/metrics"))
		harness.Must(t, err)
		promtool(t, metrics, "check", "metrics")
	}

	nodes[0].Kill()
	awaitValue(t, address, `ALERTS{alertname="RollcallNodeDown"}`, "1")
	awaitValue(t, address, `ALERTS{alertname="RollcallNoFailureTolerated"}`, "1")
}
