//go:build linux

package wide

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/harness/chromium"
)

// dashboard times a page from its address being entered until it shows something, by the page's own clock.
func dashboard(s *site) []feature {
	if _, err := exec.LookPath("chromium"); err != nil {
		s.Log("the dashboard is left out, since chromium is not on PATH")
		return nil
	}
	tab := sync.OnceValue(s.openDashboard)
	shows := func(route, selector, text string) trial {
		return func() time.Duration {
			ctx, cancel := context.WithTimeout(tab(), harness.Patience)
			defer cancel()
			must(s, chromedp.Do(ctx, chromedp.Navigate(s.origin+"/"+route)))
			var ms float64
			harness.Eventually(s, fmt.Sprintf("%s to show %q", selector, text), func() (err error) {
				ms, err = chromedp.Run(ctx, chromedp.Evaluate[float64](fmt.Sprintf(
					`document.querySelector(%q).textContent.replaceAll(',', '').includes(%q) ? performance.now() : 0`, selector, text)))
				if err == nil && ms == 0 {
					return fmt.Errorf("it shows something else")
				}
				return err
			})
			must(s, chromedp.Do(ctx, chromedp.Navigate("about:blank"))) // The page must not load the next timing.
			return time.Duration(ms * float64(time.Millisecond))
		}
	}
	return []feature{
		{"dashboard, first paint with counts", ways{byHTTP: shows("", "[aria-label=Members]", fmt.Sprint("All ", len(s.members)))}},
		{"dashboard, all members loaded", ways{byHTTP: shows("#/members", "main", fmt.Sprint(len(s.members), " in all"))}},
	}
}

func (s *site) openDashboard() context.Context {
	tab := chromium.Open(s, chromedp.IgnoreCertErrors) // The browser does not know the site's CA.
	must(s, chromedp.Do(tab, chromedp.Navigate(s.origin+"/livez")))
	if s.adminDir != "" {
		token := strings.TrimSpace(string(s.command(s.at(s.leader, "tokens", "create", "dashboard", "--access", "reader")...)))
		_, err := chromedp.Run(tab, chromedp.Evaluate[string](fmt.Sprintf("sessionStorage['rollcall-token'] = %q", token)))
		must(s, err)
	}
	return tab
}
