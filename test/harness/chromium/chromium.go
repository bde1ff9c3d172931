//go:build linux

// Package chromium runs headless Chromium for tests.
package chromium

import (
	"context"
	"os/exec"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/rollcall/rollcall/test/harness"
)

// Open returns the context of a tab in a new browser, which ends with the test. An exception or a
// breach of a page's policy fails the test.
func Open(t testing.TB, extra ...chromedp.ExecAllocatorOption) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("this test needs chromium on PATH; on Debian, install the package chromium")
	}
	// chromedp adds --no-sandbox for root, and only for root.
	options := append(slices.Concat(chromedp.DefaultExecAllocatorOptions[:], extra),
		chromedp.ExecPath(path), chromedp.WindowSize(1280, 900), chromedp.StartTimeout(harness.Patience))
	for _, flag := range []string{"disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.IsException() || message.Source == "security" {
				t.Errorf("%s:%d: %v", message.URL, message.Line+1, message)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		<-read
	})
	return ctx
}
