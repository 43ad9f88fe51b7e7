package dashboard

import (
	_ "embed"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

//go:embed testdata/legible.js
var legibleScript string

const smallestControl = `Math.min(...[...document.querySelectorAll("button, input")].filter((node) => node.checkVisibility())
	.flatMap((node) => [node.offsetWidth, node.offsetHeight]))`

type legibility struct {
	Pieces int      `json:"pieces"`
	Least  float64  `json:"least"`
	Faults []string `json:"faults"`
}

func (b browser) setTheme(theme string) {
	b.t.Helper()
	command(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
	})
}

func TestAllTextIsWholeAndHasContrast(t *testing.T) {
	t.Parallel()
	page := onStage(t, troubled())
	evaluate[bool](page.browser, `document.querySelectorAll(".more").forEach((button) => button.click()), true`)
	page.search(strings.Repeat("x", 513))
	page.awaitPart("#search-error", "Too long")
	check := func(state, theme string, width int64) {
		t.Helper()
		page.setTheme(theme)
		page.do(chromedp.EmulateViewport(width, 900))
		got := evaluate[legibility](page.browser, legibleScript)
		t.Logf("%s, %s, %d px: %d pieces of text, least contrast %.2f", state, theme, width, got.Pieces, got.Least)
		if got.Pieces < 500 || len(got.Faults) > 0 {
			t.Errorf("%s, %s, %d px: %q", state, theme, width, got.Faults)
		}
	}
	check("live", "light", 1440)
	check("live", "dark", 360)
	if size := evaluate[int](page.browser, smallestControl); size < 44 {
		t.Errorf("on a phone, a control is only %d px wide or high", size)
	}
	page.refuse.Store(http.StatusServiceUnavailable)
	page.awaitText("#link", "Not live")
	check("not live", "light", 700)
	check("not live", "dark", 1110)

	evaluate[bool](page.browser, `document.querySelector(".headline h2").style = "opacity: 0.3; white-space: nowrap; width: 9rem; overflow: hidden", true`)
	if faults := strings.Join(evaluate[legibility](page.browser, legibleScript).Faults, "\n"); !strings.Contains(faults, "contrast") || !strings.Contains(faults, "cut") {
		t.Errorf("the measure misses faint and cut text: %q", faults)
	}
}
