package run

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"
)

// A Check tells whether the program is ready for requests. With no URL it always passes.
type Check struct {
	// URL is http://, https:// or tcp://host:port.
	URL               string
	Interval, Timeout time.Duration
}

func (c Check) validate() error {
	if c.URL == "" {
		return nil
	}
	u, err := url.Parse(c.URL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" && (u.Scheme != "tcp" || u.Port() == "") {
		return fmt.Errorf("--check is %q; write http://host:port/path, https://... or tcp://host:port", c.URL)
	}
	return nil
}

// probes connects afresh each time, as a new caller would, and through no proxy.
var probes = &http.Transport{DisableKeepAlives: true}

// probe passes on a status below 400, or for tcp on a connection. It follows no redirect.
func (c Check) probe(ctx context.Context) error {
	if c.URL == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return err
	}
	if request.URL.Scheme == "tcp" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", request.URL.Host)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	web := http.Client{Transport: probes, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s answered %d", request.URL.Redacted(), response.StatusCode)
	}
	return nil
}
