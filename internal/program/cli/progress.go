package cli

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

// A progress shows how far a command is on standard error: as a bar on a
// terminal, else as lines. Logs written through it do not tear the bar.
type progress struct {
	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	total int64
	began time.Time
	next  time.Time // when to show more

	api       *throttle.APIState // as it is now
	announced apiChange
}

// An apiChange holds what makes an API's state worth a line of its own. The
// message is not part of it, since it may differ in every reply.
type apiChange struct {
	downSince           int64
	outOfCredit, slowed bool
	status              int
}

func (p *progress) start(total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.total, p.began, p.next = total, time.Time{}, time.Time{}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(os.Stderr),
			progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(),
			progressbar.OptionClearOnFinish())
	}
}

// noteAPI keeps the API's state for show, and prints the API's words at once if the state has changed.
func (p *progress) noteAPI(api *throttle.APIState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.api = api; api == nil {
		return
	}
	change := apiChange{api.DownSince.Unix(), api.OutOfCredit, api.LearntRate > 0, api.Status}
	if change != p.announced {
		p.announced, p.next = change, time.Time{}
		p.clearBar()
		fmt.Fprintln(os.Stderr, describeAPI(*api))
	}
}

// show reports that n tasks have reached a state. left says how long the rest will take, and may be empty.
func (p *progress) show(n int64, state, left string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		p.began = time.Now()
	}
	if n == p.total || time.Now().Before(p.next) {
		return
	}
	text := fmt.Sprintf("%d of %d %s", n, p.total, state)
	if breakerOpen(p.api) {
		text, left = text+", held: "+statusview.Outage(*p.api), ""
	} else if condition := statusview.Condition(p.api); condition != "" {
		text += ", " + condition
	}
	if left != "" {
		text += ", " + left
	}
	if p.bar != nil {
		// A bar is redrawn in place, which works only within one line.
		const barColumns = 30
		if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > barColumns {
			text = fmt.Sprintf("%.*s", columns-barColumns, text)
		}
		p.bar.Describe(text)
		_ = p.bar.Set64(n) // a bar that cannot be drawn is no reason to stop
		p.next = time.Now().Add(100 * time.Millisecond)
		return
	}
	fmt.Fprintln(os.Stderr, text)
	// Lines thin out, so that a job of days leaves a log that can be read.
	p.next = time.Now().Add(min(max(time.Since(p.began)/10, time.Second), time.Minute))
}

func (p *progress) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clearBar()
	return os.Stderr.Write(line)
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clearBar()
	p.bar = nil
}

func (p *progress) clearBar() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
