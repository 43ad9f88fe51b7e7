package cli

import (
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/throttle"
)

func TestShorteningAFileOfCountsLosesNoneThatAreAddedMeanwhile(t *testing.T) {
	const calls = 2 * spendsBeforeMerging
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	limiter, err := config.Offline(map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: calls, Per: time.Hour}}}})
	must(err)
	defer limiter.Close()
	path := filepath.Join(t.TempDir(), "counts")
	f := &countsFile{limiter: limiter}
	f.file, err = journal.OpenCounts(path, nil)
	must(err)
	defer f.file.Close()
	must(f.merge())

	spend := func() {
		for range calls / 2 {
			if err := f.add(journal.Spend{At: limiter.Now().UnixMicro(), Limit: "api", Tokens: 1}); err != nil {
				t.Error(err)
			}
		}
	}
	spend()
	var spending sync.WaitGroup
	spending.Go(spend)
	err = f.tend()
	spending.Wait()
	must(err)

	var records, tokens int64
	saved, err := journal.OpenCounts(path, func(s journal.Spend) { records, tokens = records+1, tokens+s.Tokens })
	must(err)
	defer saved.Close()
	if tokens != calls || records > calls*2/3 {
		t.Errorf("the file has %d tokens in %d records, after %d calls", tokens, records, calls)
	}
}
