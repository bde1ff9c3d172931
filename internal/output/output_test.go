package output

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const hostile = "a\x1b[2J\u009b1m\x7f\r\n\t\u202eé日"

func TestTextCannotDriveATerminal(t *testing.T) {
	if got, want := Text(hostile+"\x9b"), `a\x1b[2J\u009b1m\x7f\r\n\t\u202eé日\ufffd`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func FuzzJSONIsHarmlessAndExact(f *testing.F) {
	f.Add(hostile)
	f.Add(`"\u0000 <b> ` + "\u2028\ufffd")
	f.Fuzz(func(t *testing.T, text string) {
		sent, got := &pb.Item{Value: strings.ToValidUTF8(text, "?")}, &pb.Item{}
		var out strings.Builder
		if err := JSON(&out, sent); err != nil {
			t.Fatal(err)
		}
		line := strings.TrimSuffix(out.String(), "\n")
		if err := protojson.Unmarshal([]byte(line), got); err != nil || !proto.Equal(got, sent) || strings.ContainsFunc(line, acts) {
			t.Fatalf("%q: %v", line, err)
		}
	})
}

func TestTableAligns(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "ID", "GROUP", "NOTE")
	table.Row("störe-1", "", "two\nlines")
	table.Row("b", "web", "")
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	if want := "ID       GROUP  NOTE\nstöre-1  -      two\\nlines\nb        web    -\n"; out.String() != want {
		t.Fatalf("got\n%s", &out)
	}
}

func TestTableHoldsFewRows(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out)
	for i := range 50_000 {
		table.Row(fmt.Sprint(i), "x")
		if len(table.rows) > heldRows {
			t.Fatalf("it holds %d rows", len(table.rows))
		}
	}
	if err := table.Flush(); err != nil || strings.Count(out.String(), "x\n") != 50_000 {
		t.Fatalf("rows were lost: %v", err)
	}
}

func TestPagesMakeOneMessage(t *testing.T) {
	var out strings.Builder
	list := NewJSONList(&out)
	for _, page := range []*pb.ListItemsResponse{
		{NextPageToken: "1"},
		{Items: []*pb.Item{{Key: "a", MemberId: "m"}}, NextPageToken: "2"},
		{Items: []*pb.Item{{Key: "b", Value: "v"}}, Revision: 7, Cursor: "c"},
	} {
		if json.Valid([]byte(out.String())) {
			t.Fatalf("an unfinished listing looks whole: %s", &out)
		}
		if err := list.Page(page, page.NextPageToken == ""); err != nil {
			t.Fatal(err)
		}
	}
	want := `{"items":[{"key":"a","value":"","memberId":"m"},{"key":"b","value":"v","memberId":""}],"nextPageToken":"","revision":"7","cursor":"c"}` + "\n"
	if out.String() != want {
		t.Fatalf("got %s", &out)
	}
}

func TestChangeRows(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out)
	ChangeRows(table, &pb.Change{
		Revision: 9,
		Members:  []*pb.Member{{Id: "a", State: pb.MemberState_MEMBER_STATE_SUSPECT, Draining: true, Reason: "missed 3 beats"}},
		Items:    &pb.ItemChange{MemberId: "a", Drop: []string{"k1"}, Put: []*pb.Item{{Key: "k2", Value: "v"}}},
		Roles:    []*pb.Role{{Name: "r", Primary: "a", Token: 4, Candidates: make([]*pb.Candidate, 2), Handover: &pb.Handover{To: "b"}}},
		Events:   []*pb.Event{{Kind: pb.EventKind_EVENT_KIND_SUSPECT}},
	})
	want := `-  9  member  a   suspect,unready,draining: missed 3 beats
-  9  item    k1  dropped by a
-  9  item    k2  put by a: v
-  9  role    r   primary a, token 4, 2 candidates: asked to hand over to b
`
	if err := table.Flush(); err != nil || out.String() != want {
		t.Fatalf("got %v\n%s", err, &out)
	}
}

func TestProgress(t *testing.T) {
	var terminal, file strings.Builder
	p := &Progress{w: &terminal, columns: 6}
	p.Show("one")
	p.Show("one")
	p.Show("too long")
	p.Clear()
	if want := "\r\x1b[Kone\r\x1b[Ktoo l\r\x1b[K"; terminal.String() != want {
		t.Errorf("a terminal got %q", &terminal)
	}
	p = &Progress{w: &file}
	p.Show("one")
	p.shown = time.Now().Add(time.Hour)
	p.Show("too soon")
	p.Clear()
	if file.String() != "one\n" {
		t.Errorf("a file got %q", &file)
	}
}
