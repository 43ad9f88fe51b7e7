package limit

import "github.com/sluice/sluice/internal/limit/ledger"

// MostTroubled is how many learnt rates and open breakers are listed at once.
const MostTroubled = 100

// Reading is one key as it stands in Redis. Its times are on the shared clock.
type Reading struct {
	Limit, Key string
	// AllKeys means that the API's state and words are those of the whole limit or, if Type is set, of that task type.
	AllKeys bool
	Type    string
	ledger.State
	Bounds *Bounds
	Now    int64
	// Observe means that the limit is not enforced.
	Observe bool
	// OperatorPause is when an operator's pause ends: 0 if there is none, or UntilResumed.
	OperatorPause int64
}
