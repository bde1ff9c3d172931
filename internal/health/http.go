package health

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// Handlers returns /healthcheck, /readyz and /livez by http.ServeMux pattern.
func (c *Checker) Handlers() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /healthcheck": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			report := c.Report()
			writeHeader(w, "application/json", report.Healthy)
			// An error means that the client has gone.
			_ = json.NewEncoder(w).Encode(report)
		}),
		"GET /readyz": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			report := c.Report()
			writeHeader(w, plainText, report.Ready)
			fmt.Fprintln(w, readiness(report))
		}),
		// Liveness runs no check: a restart mends none of them, and would take a survivor away
		// from a quorum that is short of voters.
		"GET /livez": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			writeHeader(w, plainText, true)
			fmt.Fprintln(w, "ok")
		}),
	}
}

const plainText = "text/plain; charset=utf-8"

func readiness(r *Report) string {
	if r.Ready {
		return "ok"
	}
	return "not ready: " + r.Reasons()
}

func writeHeader(w http.ResponseWriter, contentType string, ok bool) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
