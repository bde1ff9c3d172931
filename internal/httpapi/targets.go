package httpapi

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/rollcall/rollcall/internal/apijson"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const metaPrefix = "__meta_rollcall_"

// targets is Prometheus's HTTP service discovery.
type targets struct{ cluster pb.ClusterClient }

// serve lists members that are unready, draining or suspect too: their metrics tell why.
func (t targets) serve(w http.ResponseWriter, r *http.Request) error {
	body := []byte("[")
	if err := eachMember(r, t.cluster, func(m *pb.Member) {
		if membership.Live(m) && m.Address != "" {
			body = append(appendTarget(apijson.Roomy(body), m), ',')
		}
	}); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, append(apijson.Close(body, ']'), '\n'))
	return nil
}

func appendTarget(b []byte, m *pb.Member) []byte {
	b = append(apijson.AppendString(append(b, `{"targets":[`...), m.Address), `],"labels":{`...)
	b = appendMeta(appendMeta(b, "group", m.Group), "id", m.Id)
	type label struct{ safe, name string }
	labels := make([]label, 0, 16)
	for name := range m.Labels {
		labels = append(labels, label{strings.Map(labelRune, name), name})
	}
	// If two names become one, the same one wins each time.
	slices.SortFunc(labels, func(a, b label) int { return cmp.Or(strings.Compare(a.safe, b.safe), strings.Compare(b.name, a.name)) })
	for _, l := range slices.CompactFunc(labels, func(a, b label) bool { return a.safe == b.safe }) {
		b = appendMeta(b, "label_"+l.safe, m.Labels[l.name])
	}
	b = appendMeta(appendMeta(b, "routable", strconv.FormatBool(membership.Routable(m))), "state", membership.StateName(m.State))
	return append(apijson.Close(b, '}'), '}')
}

// appendMeta appends a label whose name needs no escapes.
func appendMeta(b []byte, name, value string) []byte {
	b = append(append(append(b, `"`+metaPrefix...), name...), `":`...)
	return append(apijson.AppendString(b, value), ',')
}

func labelRune(r rune) rune {
	if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}
