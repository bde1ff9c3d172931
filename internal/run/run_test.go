package run

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

func TestJitteringHostsRunTheJobOncePerPeriod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var last period
		for hour := range 50 {
			runs, late := 0, time.Duration(0)
			for range 3 {
				late += time.Duration(rapid.IntRange(0, 120).Draw(t, "seconds")) * time.Second
				if began, due := last.next(noon.Add(time.Duration(hour)*time.Hour+late), time.Hour); due {
					last.Began, runs = began, runs+1
				}
			}
			if runs != 1 {
				t.Fatalf("the job ran %d times in hour %d", runs, hour)
			}
		}
	})
}

func TestFrequentSchedulerDoesNotShortenThePeriod(t *testing.T) {
	var last period
	runs := 0
	for minute := range 100*60 - 30 {
		if began, due := last.next(noon.Add(time.Duration(minute)*time.Minute), time.Hour); due {
			last.Began, runs = began, runs+1
		}
	}
	if runs != 100 {
		t.Fatalf("the job ran %d times in 100 hours", runs)
	}
}

func TestProbe(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, err := strconv.Atoi(r.URL.Path[1:])
		if err != nil {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/500")
		w.WriteHeader(code)
	}))
	defer server.Close()
	tcp := strings.Replace(server.URL, "http", "tcp", 1)
	for url, want := range map[string]bool{server.URL + "/200": true, server.URL + "/302": true, server.URL + "/404": false, server.URL + "/503": false, tcp: true} {
		if err := (Check{URL: url, Timeout: time.Minute}).probe(t.Context()); (err == nil) != want {
			t.Errorf("%s: %v", url, err)
		}
	}
	if err := (Check{URL: server.URL + "/hang", Timeout: 10 * time.Millisecond}).probe(t.Context()); err == nil {
		t.Error("a check that hangs passed")
	}
}

func TestParseLabels(t *testing.T) {
	got, err := ParseLabels([]string{" zone = a ", "query=x=1,y=2", "empty=", "zone=a"})
	if want := map[string]string{"zone": "a", "query": "x=1,y=2", "empty": ""}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range [][]string{{"zone"}, {"=a"}, {"zone=a", "zone=b"}} {
		if _, err := ParseLabels(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
