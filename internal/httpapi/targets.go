package httpapi

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const metaPrefix = "__meta_rollcall_"

// targets is Prometheus's HTTP service discovery.
type targets struct{ cluster pb.ClusterClient }

type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// serve lists members that are unready, draining or suspect too: their metrics tell why.
func (t targets) serve(w http.ResponseWriter, r *http.Request) error {
	groups := []targetGroup{}
	if err := eachMember(r, t.cluster, func(m *pb.Member) {
		if membership.Live(m) && m.Address != "" {
			groups = append(groups, targetGroup{Targets: []string{m.Address}, Labels: metaLabels(m)})
		}
	}); err != nil {
		return err
	}
	return writeValue(w, groups)
}

func metaLabels(m *pb.Member) map[string]string {
	labels := map[string]string{
		metaPrefix + "id":       m.Id,
		metaPrefix + "group":    m.Group,
		metaPrefix + "state":    membership.StateName(m.State),
		metaPrefix + "routable": strconv.FormatBool(membership.Routable(m)),
	}
	// In order, so that the same label wins each time if two names become one.
	for _, name := range slices.Sorted(maps.Keys(m.Labels)) {
		labels[metaPrefix+"label_"+strings.Map(labelRune, name)] = m.Labels[name]
	}
	return labels
}

func labelRune(r rune) rune {
	if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}
