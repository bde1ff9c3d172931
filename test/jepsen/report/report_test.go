package report

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/check"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

func TestRunLeavesItsHistoryAndAPage(t *testing.T) {
	recorder := history.NewRecorder()
	for _, err := range []error{nil, fault.NoQuorum.Errorf("no"), errors.New("cut off")} {
		_, _ = recorder.Do(history.Op{Kind: history.Read, Key: "<img>", Value: "never written"}, func(*history.Op) error { return err })
	}
	recorder.Fault(history.Fault{Span: history.Span{Until: time.Second}, Name: "kill-one", Detail: "<img>", Fired: true})
	recorder.Reader("r")(&pb.FetchResponse{Revision: 7, Changes: []*pb.Change{{Revision: 7, RemovedRoles: []string{"job"}}}})
	dir, h := t.TempDir(), recorder.Copy()
	if err := Write(dir, 42, "make jepsen SEED=42", h, check.All(h, time.Minute)); err != nil {
		t.Fatal(err)
	}

	summary, err := ReadSummary(dir)
	if ops := summary.Operations; err != nil || summary.Seed != 42 || summary.Faults != 1 || ops[history.OK] != 1 || ops[history.Failed] != 1 || ops[history.Unknown] != 1 {
		t.Errorf("the summary is %+v, %v", summary, err)
	}
	page, _ := os.ReadFile(filepath.Join(dir, PageFile))
	for _, want := range []string{"SEED=42", "role &lt;img&gt; is not linearizable", "kill-one", `<path class="unknown" d="M`, "never written"} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	file, _ := os.Open(filepath.Join(dir, HistoryFile))
	defer file.Close()
	var read history.History
	unpacked, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(unpacked).Decode(&read)
	}
	if err != nil || len(read.Ops) != 3 || read.Changes[0].Step.RemovedRoles[0] != "job" {
		t.Errorf("the history is %+v, %v", read, err)
	}
}
