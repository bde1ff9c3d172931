package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/rollcall/rollcall/internal/fault"
)

// reportHeader carries the Report as JSON, since the standard answer has no room for reasons.
const reportHeader = "rollcall-health-bin"

// Register serves grpc.health.v1. The empty service name stands for readiness, and each check
// has its own name.
func (c *Checker) Register(registrar grpc.ServiceRegistrar) {
	healthpb.RegisterHealthServer(registrar, service{checker: c})
}

// Ask returns the report of the node at the other end of conn, which must be a direct connection.
func Ask(ctx context.Context, conn grpc.ClientConnInterface) (*Report, error) {
	var header metadata.MD
	if _, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Header(&header)); err != nil {
		return nil, err
	}
	values := header.Get(reportHeader)
	if len(values) == 0 {
		return nil, errors.New("the server is not a Rollcall node: its answer has no health report")
	}
	report := new(Report)
	if err := json.Unmarshal([]byte(values[0]), report); err != nil {
		return nil, fmt.Errorf("reading the node's health report: %w", err)
	}
	return report, nil
}

type service struct {
	healthpb.UnimplementedHealthServer
	checker *Checker
}

func (s service) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	report := s.checker.Report()
	response := statusOf(report, request.Service)
	if response.Status == healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, fault.NotFound.Errorf("there is no check %q; ask for one of %s, or name none for readiness",
			request.Service, strings.Join(slices.Sorted(maps.Keys(report.Details)), ", "))
	}
	encoded, err := json.Marshal(report)
	if err != nil {
		return nil, err
	}
	// It fails for a call within a Batch, which has no headers and still gets the status.
	_ = grpc.SetHeader(ctx, metadata.Pairs(reportHeader, string(encoded)))
	return response, nil
}

func (s service) List(context.Context, *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	report := s.checker.Report()
	statuses := map[string]*healthpb.HealthCheckResponse{"": statusOf(report, "")}
	for name := range report.Details {
		statuses[name] = statusOf(report, name)
	}
	return &healthpb.HealthListResponse{Statuses: statuses}, nil
}

func (s service) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) (err error) {
	sent := healthpb.HealthCheckResponse_UNKNOWN
	s.checker.watch(stream.Context(), func(report *Report) bool {
		if response := statusOf(report, request.Service); response.Status != sent {
			sent, err = response.Status, stream.Send(response)
		}
		return err == nil
	})
	return err
}

func statusOf(report *Report, name string) *healthpb.HealthCheckResponse {
	detail, known := report.Details[name]
	if name == "" {
		detail, known = Detail{Healthy: report.Ready}, true
	}
	switch {
	case !known:
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVICE_UNKNOWN}
	case detail.Healthy:
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
}
