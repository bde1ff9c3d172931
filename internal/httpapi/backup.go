package httpapi

import (
	"context"
	"io"
	"net/http"
)

// A download serves a backup file as it is written.
type download func(ctx context.Context, w io.Writer) error

func (d download) serve(w http.ResponseWriter, r *http.Request) error {
	body := &attachment{w: w}
	err := d(r.Context(), body)
	if err != nil && body.begun {
		panic(http.ErrAbortHandler) // The status has gone out, so only a broken connection can tell.
	}
	return err
}

// An attachment sets its headers at the first write, so that an earlier error is an ordinary one.
type attachment struct {
	w     http.ResponseWriter
	begun bool
}

func (a *attachment) Write(p []byte) (int, error) {
	if !a.begun {
		a.begun = true
		a.w.Header().Set("Content-Type", "application/octet-stream")
		a.w.Header().Set("Content-Disposition", `attachment; filename="rollcall.backup"`)
		a.w.Header().Set("Cache-Control", "no-store")
	}
	return a.w.Write(p)
}
