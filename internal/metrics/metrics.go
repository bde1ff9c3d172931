// Package metrics serves a node's Prometheus metrics.
//
// No metric has a label for a member, an item or a role. Gauges are read from the node when it is
// scraped, so the only cost to a call is one clock reading at each end and a few atomic additions.
package metrics

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxScrapes bounds the scrapes that are served at once.
const maxScrapes = 16

var durationBuckets = []float64{0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5}

// Metrics are those of one node, so that several can run in a process. They are safe for
// concurrent use.
type Metrics struct {
	registry  *prometheus.Registry
	durations *prometheus.HistogramVec
	failures  *prometheus.CounterVec
	refusals  *prometheus.CounterVec
	streams   *prometheus.GaugeVec
	events    map[pb.EventKind]prometheus.Counter
}

// New returns metrics whose gauges come from sample, which is called at each scrape.
func New(sample func() Sample) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), sampler(sample))
	factory := promauto.With(registry)
	m := &Metrics{
		registry: registry,
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rollcall_request_duration_seconds", Help: "How long this node took over unary calls.", Buckets: durationBuckets,
		}, []string{"method"}),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollcall_request_errors_total", Help: "Unary calls that this node refused or failed.",
		}, []string{"method", "reason"}),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollcall_refusals_total", Help: "Calls, streams and HTTP requests that were turned away for lack of access or of room.",
		}, []string{"reason"}),
		streams: factory.NewGaugeVec(prometheus.GaugeOpts{Name: "rollcall_streams", Help: "Open gRPC streams."}, []string{"method"}),
		events:  map[pb.EventKind]prometheus.Counter{},
	}
	events := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "rollcall_events_total", Help: "Events that were committed while this node led.",
	}, []string{"kind"})
	for kind := range pb.EventKind_name {
		if kind := pb.EventKind(kind); kind != pb.EventKind_EVENT_KIND_UNSPECIFIED {
			m.events[kind] = events.WithLabelValues(strings.ToLower(strings.TrimPrefix(kind.String(), "EVENT_KIND_")))
		}
	}
	for _, reason := range []fault.Reason{fault.Unauthenticated, fault.Denied, fault.Busy} {
		m.CountRefusals(reason, 0)
	}
	return m
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// CountEvent counts an event, unless its kind is of a later release.
func (m *Metrics) CountEvent(e *pb.Event) {
	if counter := m.events[e.Kind]; counter != nil {
		counter.Inc()
	}
}

// CountRefusals counts calls that were turned away before they ran.
func (m *Metrics) CountRefusals(reason fault.Reason, count int) {
	m.refusals.WithLabelValues(string(reason)).Add(float64(count))
}

// OpenStream counts a stream of an RPC as open until the function that it returns is called.
func (m *Metrics) OpenStream(method string) (closed func()) {
	open := m.streams.WithLabelValues(method)
	open.Inc()
	return open.Dec
}

// A Method counts the calls of one RPC.
type Method struct {
	duration prometheus.Observer
	failures *prometheus.CounterVec
}

// Method returns the counters of an RPC. Call it once for each, so that calls look nothing up.
func (m *Metrics) Method(name string) Method {
	return Method{m.durations.WithLabelValues(name), m.failures.MustCurryWith(prometheus.Labels{"method": name})}
}

// Observe counts a call that took so long and ended with err.
func (m Method) Observe(took time.Duration, err error) {
	m.duration.Observe(took.Seconds())
	if err != nil {
		m.failures.WithLabelValues(string(fault.From(err).Reason)).Inc()
	}
}
