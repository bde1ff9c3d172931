// Package health runs a node's named checks, and serves their result over HTTP, over
// grpc.health.v1 and to systemd.
//
// However many callers ask, the checks run at most once in an interval, and not at all while
// nobody asks. A check that hangs fails after a time limit, and is not begun again until it ends.
package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// timeLimit leaves room to answer within a second, which is a Kubernetes probe's default.
const timeLimit = 500 * time.Millisecond

// A Check is one thing that can be wrong with a node.
type Check struct {
	Name string
	// Readiness says that the node should get no traffic while the check fails.
	Readiness bool
	// Run returns why the node is unhealthy. Anyone may read that, so it holds no member's data.
	Run func(ctx context.Context) error
}

// ErrNothingToCheck leaves a check out of the report.
var ErrNothingToCheck = errors.New("there is nothing to check")

// A Report is the result of one run of all checks. It is shared, and must not be modified.
type Report struct {
	Healthy bool              `json:"isHealthy"`
	Ready   bool              `json:"isReady"`
	Details map[string]Detail `json:"details"`
}

// A Detail is the result of one check.
type Detail struct {
	Healthy bool   `json:"isHealthy"`
	Reason  string `json:"reason,omitempty"`
}

// Reasons names each failed check and its reason, on one line.
func (r *Report) Reasons() string {
	var reasons []string
	for _, name := range slices.Sorted(maps.Keys(r.Details)) {
		if d := r.Details[name]; !d.Healthy {
			reasons = append(reasons, name+": "+strings.Join(strings.Fields(d.Reason), " "))
		}
	}
	return strings.Join(reasons, "; ")
}

// A Checker caches the results of its checks. It is safe for concurrent use.
type Checker struct {
	interval time.Duration
	logger   *slog.Logger
	expired  atomic.Bool

	// mu is held during a run, which timeLimit bounds.
	mu      sync.Mutex
	checks  []*runner
	report  *Report
	expires time.Time
}

// New returns a Checker whose results last for the interval.
func New(interval time.Duration, logger *slog.Logger, checks ...Check) *Checker {
	c := &Checker{interval: interval, logger: logger}
	for _, check := range checks {
		c.checks = append(c.checks, &runner{Check: check})
	}
	return c
}

// Report returns the latest results, and runs the checks first if those are too old.
func (c *Checker) Report() *Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expired.Swap(false) || !time.Now().Before(c.expires) {
		c.report = c.run()
		c.expires = time.Now().Add(c.interval)
	}
	return c.report
}

// Expire makes the next caller run the checks, for when the results are known to have changed.
// It does not block.
func (c *Checker) Expire() { c.expired.Store(true) }

func (c *Checker) run() *Report {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	errs := make([]error, len(c.checks))
	var all sync.WaitGroup
	for i, check := range c.checks {
		all.Go(func() { errs[i] = check.run(ctx) })
	}
	all.Wait()
	report := &Report{Healthy: true, Ready: true, Details: map[string]Detail{}}
	for i, check := range c.checks {
		if errors.Is(errs[i], ErrNothingToCheck) {
			continue
		}
		detail := Detail{Healthy: errs[i] == nil}
		if !detail.Healthy {
			detail.Reason = errs[i].Error()
			report.Healthy, report.Ready = false, report.Ready && !check.Readiness
		}
		report.Details[check.Name] = detail
		check.log(c.logger, detail)
	}
	return report
}

// A runner is a check with what is remembered between runs.
type runner struct {
	Check
	// hung delivers the result of a run that outlasted its time limit.
	hung chan error
	// passed: it has ever passed. failing: it has failed since it last passed.
	passed, failing bool
}

var errHung = fmt.Errorf("the check has not finished within %v", timeLimit)

func (r *runner) run(ctx context.Context) error {
	if r.hung != nil && len(r.hung) == 0 {
		return errHung
	}
	r.hung = nil
	result := make(chan error, 1)
	go func() { result <- r.Run(ctx) }()
	select {
	case err := <-result:
		if errors.Is(err, context.DeadlineExceeded) {
			return errHung
		}
		return err
	case <-ctx.Done():
		r.hung = result
		return errHung
	}
}

// log reports a change of the result. Failing before the first pass is just starting up.
func (r *runner) log(logger *slog.Logger, d Detail) {
	switch {
	case d.Healthy && r.failing:
		logger.Info("health check passes again", "check", r.Name)
	case !d.Healthy && r.passed && !r.failing:
		logger.Warn("health check fails", "check", r.Name, "reason", d.Reason)
	}
	r.failing = !d.Healthy && r.passed
	r.passed = r.passed || d.Healthy
}

// watch calls visit with the report, at once and then in each interval, until it returns false or
// ctx ends.
func (c *Checker) watch(ctx context.Context, visit func(*Report) bool) {
	for visit(c.Report()) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(c.interval):
		}
	}
}
