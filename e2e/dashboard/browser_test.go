package dashboard

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/internal/testkit/cores"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them can run than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	cores.Share()
	m.Run()
	closeChromium()
}

var closeChromium = func() {}

// chromium starts the one browser that the tests share.
var chromium = sync.OnceValues(func() (context.Context, error) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	closeChromium = func() {
		closeTab()
		closeBrowser()
	}
	return ctx, chromedp.Do(ctx)
})

// browserAt opens a page in a window of headless Chromium, in UTC. Any complaint in its console fails the test.
func browserAt(t *testing.T, url string) browser {
	ctx, err := chromium()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("CI") == "" {
		t.Skip("the dashboard is not tested in a browser: chromium is not on PATH")
	}
	must(t, err)
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithNewWindow(true))
	console, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range console {
			if err != nil {
				return
			}
			if message.Source != "network" { // failed polls, while Redis is away
				t.Errorf("console: %v", message)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-read
	})
	b := browser{t, ctx}
	command(b, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "UTC"})
	b.do(chromedp.Navigate(url))
	return b
}

func (b browser) do(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, step); err != nil {
		b.t.Fatal(err)
	}
}

// text gives the text of the elements that match a selector, joined by "|".
func (b browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map((node) => node.textContent).join("|")`, selector))
}

// await waits until that text passes a check.
func (b browser) await(selector, what string, holds func(string) bool) string {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		text := b.text(selector)
		if holds(text) {
			return text
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s never showed %s: %q", selector, what, text)
		}
	}
}

func (b browser) awaitMatch(selector, pattern string) {
	b.t.Helper()
	b.await(selector, pattern, regexp.MustCompile(pattern).MatchString)
}

func (b browser) awaitText(selector, want string) {
	b.t.Helper()
	b.await(selector, strconv.Quote(want), func(text string) bool { return text == want })
}

func (b browser) awaitPart(selector, want string) {
	b.t.Helper()
	b.await(selector, strconv.Quote(want), func(text string) bool { return strings.Contains(text, want) })
}

func (b browser) awaitCount(selector string, want int) {
	b.t.Helper()
	b.await(selector, fmt.Sprint(want, " elements"), func(text string) bool { return text != "" && strings.Count(text, "|")+1 == want })
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	must(b.t, err)
	return result
}

func command[P any](b browser, name cdp.Command[P, cdp.Empty], params P) {
	b.t.Helper()
	b.do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		_, err := cdp.Call(ctx, target, name, params)
		return err
	}))
}

var screenshots = flag.String("screenshots", "", "a folder for pictures of the page, on a desktop and on a phone")

// snapshot saves pictures for a person to look at, if the flag asks for them.
func (b browser) snapshot(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	for _, width := range []int64{390, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, width)), picture, 0o600))
	}
}

// search pastes text over what the search field holds.
func (b browser) search(text string) {
	b.t.Helper()
	evaluate[bool](b, `document.getElementById("search").select(), true`)
	b.do(chromedp.Focus(chromedp.CSS("#search")))
	command(b, input.InsertText, input.InsertTextParams{Text: text})
}

// press works a button from the keyboard.
func (b browser) press(selector string) {
	b.t.Helper()
	b.await(selector, "a button", func(text string) bool { return text != "" })
	b.do(chromedp.SendKeys(chromedp.CSS(selector), "\r"))
}
