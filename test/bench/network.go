package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// lastSent, if not nil, is set to the Unix time in nanoseconds whenever a client sends anything.
// Only a process that hosts members has one.
var lastSent *atomic.Int64

type notingConn struct{ *net.TCPConn }

func (c notingConn) Write(p []byte) (int, error) {
	lastSent.Store(time.Now().UnixNano())
	return c.TCPConn.Write(p)
}

// dialFirst connects to the first address that accepts.
func dialFirst(ctx context.Context, addresses ...string) (c net.Conn, err error) {
	for _, address := range addresses {
		if c, err = new(net.Dialer).DialContext(ctx, "tcp", address); err == nil {
			break
		}
	}
	if err == nil && lastSent != nil {
		c = notingConn{c.(*net.TCPConn)}
	}
	return c, err
}

// probes keeps no connection, which a node would have to hold while its memory is measured.
var probes = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// fetch returns the body of a successful answer.
func fetch(ctx context.Context, client *http.Client, method, url string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %q", url, response.Status, answer)
	}
	return answer, err
}

func get(ctx context.Context, address, path string) ([]byte, error) {
	return fetch(ctx, probes, http.MethodGet, "http://"+address+path, nil)
}

// metric reads a Prometheus metric that has no labels.
func metric(ctx context.Context, address, name string) (float64, error) {
	page, err := get(ctx, address, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(page)) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", address, name)
}
