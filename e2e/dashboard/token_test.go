package dashboard

import (
	"testing"

	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/worker"
)

func TestABrowserSignsInWithTheToken(t *testing.T) {
	t.Parallel()
	const token = "6f1d0c9b7e2a4d58b3c1a0f9e8d7c6b5"
	rdb := redistest.Real(t).Client(t)
	inspector, err := worker.NewInspector(rdb, newConfig(t, rdb))
	must(t, err)
	site, err := observe.Serve("127.0.0.1:0", observe.Site{Token: token, Dashboard: inspector.Dashboard()})
	must(t, err)
	t.Cleanup(func() { _ = site.Close() })

	// A headless browser has no prompt. It answers the same challenge with the password in the URL.
	browserAt(t, "http://anyone:"+token+"@"+site.Addr()).awaitText("#link, .limit h2", "Live|mail")
	browserAt(t, "http://"+site.Addr()).awaitText("#link, .limit h2", "Live|mail")
}
