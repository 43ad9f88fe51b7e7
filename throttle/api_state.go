package throttle

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// APIState is what Sluice has found out about the API behind one key, one task type or a whole limit.
type APIState struct {
	Limit string `json:"limit"`
	Key   string `json:"key"`
	// AllKeys means that this is the state of the whole limit, whose calls failed or were refused on many keys.
	// Its LearntRate is in calls a second, for all keys together.
	AllKeys bool `json:"all_keys,omitzero"`
	// Type is set with AllKeys if only the tasks of that type fail, and are held.
	Type string `json:"type,omitzero"`
	// LearntRate is the tokens a second that the key is held to. It is zero while only its declared rates hold it.
	LearntRate float64 `json:"learnt_rate,omitzero"`
	// DownSince is when the breaker opened, and NextProbe when a call may try the API again. They are zero while it is closed.
	DownSince time.Time `json:"down_since,omitzero"`
	NextProbe time.Time `json:"next_probe,omitzero"`
	// OutOfCredit means that the breaker is open because the API wants payment.
	OutOfCredit bool `json:"out_of_credit,omitzero"`
	// Unauthorized means that it is open because the API refuses the credentials.
	Unauthorized bool `json:"unauthorized,omitzero"`
	// Refusing means that it is open because the API has told one key after another to wait.
	Refusing bool `json:"refusing,omitzero"`
	// Status and Message are the API's latest refusal or failure, which came at SaidAt. Status is zero if
	// there was no reply. Message is redacted and at most 200 bytes, but it is the API's own text.
	Status  int       `json:"status,omitzero"`
	Message string    `json:"message,omitzero"`
	SaidAt  time.Time `json:"said_at,omitzero"`
}

// APIStates lists the limits, task types and keys that have a learnt rate or an open breaker, up to 100, by limit and key.
func (l *Limiter) APIStates(ctx context.Context) ([]APIState, error) {
	readings, err := l.core().Troubled(ctx)
	var states []APIState
	for _, r := range readings {
		states = append(states, *apiStateOf(r))
	}
	slices.SortStableFunc(states, func(a, b APIState) int { return cmp.Or(cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Key, b.Key)) })
	return states, err
}

func apiStateOf(r limit.Reading) *APIState {
	if r.SaidAt == 0 && r.API.LearntRate == 0 && !r.API.IsDown() {
		return nil
	}
	return &APIState{
		Limit: r.Limit, Key: r.Key, AllKeys: r.AllKeys, Type: r.Type, LearntRate: r.API.LearntRate,
		DownSince: timeOf(r.API.DownSince), NextProbe: timeOf(r.API.NextProbe),
		OutOfCredit: r.API.Breaker == ledger.OpenForCredit, Unauthorized: r.API.Breaker == ledger.OpenUnauthorized,
		Refusing: r.API.Breaker == ledger.OpenRefusing,
		Status:   r.Words.Status, Message: r.Words.Message, SaidAt: timeOf(r.SaidAt),
	}
}

func timeOf(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}
