//go:build linux && tools

package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/freeport"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/harness/chromium"
)

// A tab is a page in headless Chromium. An exception or a breach of the page's policy fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, address string) tab {
	t.Helper()
	page := tab{t, chromium.Open(t)}
	page.do(chromedp.Navigate(address))
	return page
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	harness.Must(p.t, chromedp.Do(ctx, steps...))
}

// await waits until a script's value, as text with its white space collapsed, matches the pattern.
func (p tab) await(script, pattern string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, 2*harness.Patience)
	defer cancel()
	harness.Eventually(p.t, fmt.Sprintf("%s to match %q", script, pattern), func() error {
		value, err := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+script+")"))
		if value = strings.Join(strings.Fields(value), " "); err == nil && !regexp.MustCompile(pattern).MatchString(value) {
			return fmt.Errorf("it is %q", value)
		}
		return err
	})
}

// shows waits for the visible text of the first element that the selector finds.
func (p tab) shows(selector, pattern string) {
	p.t.Helper()
	p.await(fmt.Sprintf("document.querySelector(%q)?.innerText", selector), pattern)
}

// follow opens a link once it is there, wherever the live page has moved it.
func (p tab) follow(href string) {
	p.t.Helper()
	p.await(fmt.Sprintf("(document.querySelector('a[href=%q]')?.click(), location.hash)", href), "^"+regexp.QuoteMeta(href)+"$")
}

func (p tab) press(selector, keys string) {
	p.t.Helper()
	p.await(fmt.Sprintf("(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))", selector), "true")
	p.do(chromedp.KeyEvent(keys))
}

func TestDashboardFollowsADevCluster(t *testing.T) {
	port := freeport.Block(t, 6)
	dev := harness.Start(t, harness.Command{Name: "dev", Args: []string{harness.Binary(), "dev", "--members", "20",
		"--data-dir", t.TempDir(), "--port", fmt.Sprint(port), "--http-port", fmt.Sprint(port + 3)}})
	t.Cleanup(func() { dev.Term() })
	dev.AwaitOutput("Ctrl-C")
	servers := fmt.Sprintf("127.0.0.1:%d", port)
	nodeURL := func(id int) string { return fmt.Sprintf("http://127.0.0.1:%d/", port+2+id) }
	kill := func(name string) {
		pid, err := strconv.Atoi(regexp.MustCompile(`(?m)^` + name + ` +(\d+)`).FindStringSubmatch(dev.Stdout.String())[1])
		harness.Must(t, err)
		harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		dev.AwaitOutput(fmt.Sprintf("(pid %d) has ended", pid))
	}
	var known struct {
		LeaderID int
		Primary  string
	}
	learn := func(address string, done func() bool) {
		harness.Await(t, address, func() bool {
			body, err := fetch(address)
			return err == nil && json.Unmarshal(body, &known) == nil && done()
		})
	}
	learn(nodeURL(1)+"v1/leader", func() bool { return known.LeaderID > 0 })
	learn(nodeURL(1)+"v1/roles/compactor", func() bool { return known.Primary != "" })
	own, victim := known.LeaderID%3+1, known.Primary
	const quorum, members = "[aria-label=Quorum]", "[aria-label=Members]"

	page := openTab(t, nodeURL(own))
	page.shows(".verdict", "^All is well 20 members alive")
	page.shows(quorum, `Voters up 3 of 3 Can take 1 failure .* quorum passes`)
	page.await("window.neverReloaded = true", "true")

	t.Log("A killed member appears, and its page says why.")
	kill(victim)
	page.shows(".verdict", victim+" is dead No beat for .* session timeout is 5s")
	page.shows(members, "Alive 19 Suspect 0 Dead 1 Left 0")
	page.follow("#/members/" + victim)
	page.shows(".explanation", `^Why is it dead\? No beat for .* Roles lost compactor, now held by store-\d`)
	page.shows(".timeline", "dead .* suspect .* granted .* registered")
	page.follow("#/roles/compactor")
	page.shows("main", "Primary store-.* its primary "+victim+" is dead")

	t.Log("A member's text stays text.")
	const id, html = "<b>a/b?#%</b>", `<img src=x onerror="document.title='run'">`
	harness.Start(t, harness.Command{Name: "member", Args: []string{harness.Binary(), "run", "--id", id, "--label", "note=" + html,
		"--bootstrap-servers", servers}})
	page.follow("#/members")
	page.shows("h1", "^Members$")
	page.press("input", "ONERROR")
	page.shows("tbody", "^"+regexp.QuoteMeta(id)+" alive .*"+regexp.QuoteMeta("note="+html)+"$")
	page.await("document.querySelectorAll('main img, main b').length", "^0$")
	page.press("tbody a", kb.Enter)
	page.shows("[aria-label=Details]", regexp.QuoteMeta("note="+html)+" .* Items none")
	page.await("document.querySelectorAll('main img, main b').length + document.title", "^0"+regexp.QuoteMeta(id))

	t.Log("A new leader appears.")
	page.follow("#/")
	learn(nodeURL(own)+"v1/leader", func() bool { return true })
	if known.LeaderID == own { // A busy machine may have caused an election.
		if result := harness.CLI(t, "voters", "transfer", "--bootstrap-servers", servers); result.Code != 0 {
			t.Fatal(result.Stderr)
		}
		learn(nodeURL(own)+"v1/leader", func() bool { return known.LeaderID != own })
	}
	other := known.LeaderID
	kill(fmt.Sprint("node ", other))
	learn(nodeURL(own)+"v1/leader", func() bool { return known.LeaderID != other })
	page.shows(quorum, fmt.Sprintf("Leader Node %d Voters up 2 of 3 Can take 0 failures", known.LeaderID))
	page.shows(".verdict", fmt.Sprintf("Node %d is unreachable .* One more failure loses the quorum", other))

	t.Log("Without a quorum, a page that is opened anew shows what the node last knew.")
	kill(fmt.Sprint("node ", 6-own-other))
	late := openTab(t, nodeURL(own))
	late.shows("#stale", "^Stale. This node has no leader. You see the cluster as it was at")
	late.shows(".verdict", "fails its quorum check .* "+victim+" is dead")

	t.Log("When its node goes away, the page says so, keeps what it knew, and recovers by itself.")
	kill(fmt.Sprint("node ", own))
	page.shows("#stale", "^Stale. This node is not answering. You see the cluster as it was at")
	page.shows(members, `Dead 1 .* store \d of 7`)
	page.shows(quorum, "last known")
	dev.Signal(syscall.SIGUSR1)
	page.shows(".connection", "Live$")
	page.shows(".verdict", "^All is well 21 members alive")
	page.await("[window.neverReloaded, document.querySelector('#stale') === null]", "^true,true$")
}

// A gate stands before a node. It demands a token, and can force a reset and stall it midway.
type gate struct {
	node           http.Handler
	reset, stalled atomic.Bool
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/v1/") && r.Header.Get("Authorization") != "Bearer sesame" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	if r.URL.Path == "/v1/changes" && r.URL.Query().Has("cursor") {
		if g.reset.Swap(false) {
			r.URL.RawQuery = "kind=members,roles,events"
			g.stalled.Store(true)
		} else if g.stalled.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
	}
	g.node.ServeHTTP(w, r)
}

func TestDashboardWithATokenAndManyMembers(t *testing.T) {
	node := harness.New(t, harness.Options{Voters: 1, Flags: []string{"--max-session-timeout", "1h"}}).Node(1)
	calls := pb.NewMembersClient(node.Conn())
	var registrations errgroup.Group
	registrations.SetLimit(200)
	for i := range 3000 {
		registrations.Go(func() error {
			// The labels make the state take several pages of the feed.
			request := &pb.RegisterRequest{Id: fmt.Sprint("m-", i), Incarnation: "secret", SessionTimeout: durationpb.New(time.Hour),
				Labels: map[string]string{"rack": fmt.Sprintf("r%03d", i%100), "text": strings.Repeat("x", 200)}}
			registered, err := calls.Register(t.Context(), request)
			if err == nil && i < 150 {
				_, err = calls.Announce(t.Context(), &pb.AnnounceRequest{Id: request.Id, Epoch: registered.Epoch, Incarnation: request.Incarnation,
					Put: []*pb.Item{{Key: fmt.Sprintf("k/%03d", i), Value: "v"}}})
			}
			return err
		})
	}
	harness.Must(t, registrations.Wait())
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: node.HTTP})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	g := &gate{node: proxy}
	g.stalled.Store(true)
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)

	t.Log("The page asks for a token until it has a good one.")
	page := openTab(t, server.URL+"/#/members")
	page.press("#token", "wrong"+kb.Enter)
	page.shows(".refusal", "refused that token")
	page.await("document.querySelector('#token').value = ''", "^$")
	page.press("#token", " sesame "+kb.Enter)

	t.Log("A sample stands in until the first state is whole.")
	page.shows(".heading", "A sample, while all 3,000 load")
	page.shows("tbody", "^m-0 alive")
	g.stalled.Store(false)
	page.shows(".heading", "3,000 in all")
	page.do(chromedp.Reload())
	page.shows(".heading", "3,000 in all")
	page.await("[localStorage.length, document.cookie, Object.values(sessionStorage)]", "^0,,sesame$")

	t.Log("Half of a later reset is never shown.")
	g.reset.Store(true)
	page.shows("#stale", "not answering. You see the cluster as it was")
	page.shows(".heading", "3,000 in all")
	g.stalled.Store(false)
	page.shows(".connection", "Live")

	t.Log("Only the rows near the window exist, and search covers all.")
	page.await("(scrollTo(0, 1e9), document.querySelector('[aria-rowindex=\"3001\"] a')?.innerText)", "^m-2999$")
	page.await("document.querySelectorAll('tr').length", `^\d\d$`)
	page.press("input", "rack=r042 m-29")
	page.shows(".heading", "1 of 3,000")
	page.shows("tbody", "^m-2942 alive")

	t.Log("Items come a page at a time.")
	page.follow("#/items")
	page.shows("tbody", "^k/000 v m-0 .* k/099 v m-99 alive$")
	page.press("footer button:last-child", kb.Enter)
	page.shows("tbody", "^k/100 v m-100 .* k/149 v m-149 alive$")
	page.press("[name=prefix]", "k/007")
	page.shows("tbody", "^k/007 v m-7 alive$")
}

func TestDashboardShowsLinks(t *testing.T) {
	east, west := harness.New(t, harness.Options{Voters: 1}), harness.New(t, harness.Options{Voters: 1})
	east.MustCLI("run", "--id", "a", "true")
	page := openTab(t, west.Node(1).URL("/#/links"))
	page.shows(".panel", "^This cluster follows no other")

	west.MustCLI("links", "set", "east", "--upstream", east.Node(1).Address)
	page.shows(".panel", "^east live .* Mirrored 1 member, 0 items, 0 roles .* Heartbeats live ?, sent every 1 s Last reached")
	east.KillAll()
	page.shows(".panel", "^east stale Why .* Mirrored 1 member")
	west.MustCLI("links", "set", "east", "--mirror=false")
	page.shows(".panel", "Mirror off .* none taken while the mirror is off$")
}
