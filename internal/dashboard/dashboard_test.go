package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

func request(method, target, etag string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("If-None-Match", etag)
	Handler().ServeHTTP(w, r)
	return w
}

func TestStatuses(t *testing.T) {
	etag := request(http.MethodGet, "/", "").Header().Get("ETag")
	for _, c := range []struct {
		method, target, etag string
		want                 int
	}{
		{http.MethodGet, "/", "", http.StatusOK},
		{http.MethodHead, "/", "", http.StatusOK},
		{http.MethodGet, "/", etag, http.StatusNotModified},
		{http.MethodGet, "/main.js", etag, http.StatusOK},
		{http.MethodPost, "/", "", http.StatusMethodNotAllowed},
		{http.MethodGet, "/pages", "", http.StatusNotFound},
		{http.MethodGet, "/pages/", "", http.StatusNotFound},
		{http.MethodGet, "/../dashboard.go", "", http.StatusNotFound},
	} {
		if got := request(c.method, c.target, c.etag).Code; got != c.want {
			t.Errorf("%s %s with ETag %q: status %d, want %d", c.method, c.target, c.etag, got, c.want)
		}
	}
}

// The page must work without a network, so all that its files load must be among them.
func TestFilesAreServedAndSelfContained(t *testing.T) {
	reference := regexp.MustCompile(`(?:\} from |src=|href=|url\()["']([^"'#][^"']*)["']`)
	references := 0
	err := fs.WalkDir(files, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		target := strings.TrimPrefix(name, "static")
		w := request(http.MethodGet, target, "")
		if w.Header().Get("Content-Type") == "" || !strings.HasPrefix(w.Header().Get("Content-Security-Policy"), "default-src 'none';") {
			t.Errorf("%s lacks a type or a policy: %v", target, w.Header())
		}
		for _, match := range reference.FindAllStringSubmatch(w.Body.String(), -1) {
			references++
			if request(http.MethodGet, path.Join(path.Dir(target), match[1]), "").Code != http.StatusOK {
				t.Errorf("%s loads %s, which is not embedded", target, match[1])
			}
		}
		return nil
	})
	if err != nil || references == 0 {
		t.Fatalf("found %d references: %v", references, err)
	}
}
