package dashboard

import (
	"encoding/json"

	"github.com/sluice/sluice/internal/status/activity"
	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

// A Reading is all that the page shows at one time.
type Reading struct {
	Status report.Status `json:"status"`
	// Plots has one for each limit, by its name.
	Plots map[string]Plot `json:"plots"`
}

// A Plot is a limit's history, to be drawn as the cost admitted in a moving window.
type Plot struct {
	activity.History
	// Window is in seconds.
	Window float64 `json:"window"`
	// Ceiling is what the active Keys may spend in a Window together; 0 if there is no such figure.
	Ceiling float64 `json:"ceiling"`
	// Learnt is the Ceiling with each key held to its learnt rate; 0 if no key has one.
	Learnt float64 `json:"learnt"`
	Keys   int     `json:"keys"`
	Keyed  bool    `json:"keyed"`
	// Even means that the rate's period is longer than Window. Ceiling is then an average, which a burst may pass.
	Even bool `json:"even"`
}

// wording has the sentences that the page shares with the terminal.
type wording struct {
	Headline    statusview.Headline `json:"headline"`
	ClockKeeper string              `json:"clock_keeper"`
	// FailureNotes stand under the causes of failure.
	FailureNotes []string    `json:"failure_notes,omitempty"`
	APIs         []wordedAPI `json:"apis"`
	// PolicyReasons has the words for each reason among the status's PolicyWaits.
	PolicyReasons map[string]string `json:"policy_reasons"`
	// Differences say where the workers disagree.
	Differences []string `json:"differences,omitempty"`
}

type wordedAPI struct {
	throttle.APIState
	Condition string `json:"condition"`
	Said      string `json:"said"`
	// Outage is empty unless the breaker is open.
	Outage string `json:"outage,omitempty"`
}

// encode gives the JSON that the page polls.
func (r Reading) encode() ([]byte, error) {
	words := wording{
		Headline: statusview.HeadlineOf(r.Status), ClockKeeper: statusview.ClockKeeper(r.Status),
		FailureNotes: statusview.FailureNotes(r.Status), APIs: []wordedAPI{}, PolicyReasons: map[string]string{},
		Differences: statusview.DifferenceNotes(r.Status.Differences),
	}
	for _, wait := range r.Status.PolicyWaits {
		words.PolicyReasons[wait.Reason] = statusview.PolicyReason(wait.Reason)
	}
	for _, api := range r.Status.APIs {
		worded := wordedAPI{APIState: api, Condition: statusview.Condition(&api), Said: statusview.Words(api)}
		if !api.DownSince.IsZero() {
			worded.Outage = statusview.Outage(api)
		}
		words.APIs = append(words.APIs, worded)
	}
	return json.Marshal(struct {
		Reading
		Words wording `json:"words"`
	}{r, words})
}
