package httpapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
)

// withoutBlanks drops the parameters that were left blank, as in "stale=", so that they count as unset.
func withoutBlanks(query string) string {
	if query == "" {
		return ""
	}
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		_, value, assigned := strings.Cut(parameter, "=")
		return assigned && value == ""
	}), "&")
}

// checkQuery returns the request's query, unless it has a parameter that is no field of m. A
// mistyped filter must not pass for no filter.
func checkQuery(r *http.Request, m proto.Message) (url.Values, error) {
	if r.URL.RawQuery == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.Invalid.Errorf("the query is not valid: %v; percent-encode its values", err)
	}
	fields := m.ProtoReflect().Descriptor().Fields()
	for name := range query {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			return nil, fault.Invalid.Errorf("the query parameter %q is unknown; a %s takes its fields from the path and the body", name, r.Method)
		}
		if fields.ByJSONName(name) == nil && fields.ByTextName(name) == nil {
			return nil, fault.Invalid.Errorf("the query parameter %q is unknown; this path takes %s", name, fieldNames(m))
		}
	}
	return query, nil
}

// parseQuery fills m from the request's query as the gateway does.
func parseQuery(r *http.Request, m proto.Message) error {
	query, err := checkQuery(r, m)
	if err != nil {
		return err
	}
	if err := runtime.PopulateQueryParameters(m, query, &utilities.DoubleArray{}); err != nil {
		return fault.Invalid.Errorf("%v", err)
	}
	return nil
}
