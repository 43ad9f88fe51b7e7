package ledger

import (
	"context"
)

var readScript = bareScript("window", "ledger", "adapt", "read")

// The widths of an entry in a window's log, as lua/window.lua writes it.
const (
	timeDigits  = 16
	epochDigits = 28
)

// State is a ledger as it stood at one moment.
type State struct {
	Running     int
	PausedUntil int64 // by the API's pushback, or by its report of no room
	// Used leaves out tokens that are past a window's size only because they have yet to open.
	Used []int64
	Tier string // as the key's last call named it
	API  APIState
	// ProvenRate is the tokens a second that the API has been seen to keep up. It is set only with a learnt rate.
	ProvenRate float64
	// Words is the API's latest refusal or failure, which came at SaidAt, or 0 if there is none.
	Words  Words
	SaidAt int64

	at     At
	logs   []string
	levels []float64
	// counted is Used with all the tokens that were taken ahead.
	counted []int64
}

// Read changes nothing.
func (s *Store) Read(ctx context.Context, at At) (State, error) {
	call := at.call(readScript, nil, nil)
	call.Keys = append(call.Keys, at.slotsKey())
	reply, err := s.run(ctx, call)
	if err != nil {
		return State{}, err
	}
	state := State{
		Running:     int(reply.number("running")),
		PausedUntil: reply.number("pausedUntil"),
		counted:     reply.numbers("used"),
		Tier:        reply.text("tier"),
		API:         reply.apiState(),
		ProvenRate:  float64(reply.number("provenRate")) / 1e6,
		at:          at,
	}
	state.Words, state.SaidAt = readWords(reply.text("words"))
	logs, takenAhead := reply.all("log"), reply.numbers("takenAhead")
	for i, roundedUp := range reply.numbers("roundedUp") {
		log, _ := logs[i].(string)
		state.logs, state.levels = append(state.logs, log), append(state.levels, float64(state.counted[i])-float64(roundedUp)/1000)
		state.Used = append(state.Used, state.counted[i]-takenAhead[i])
	}
	return state, nil
}

// Forecast is when the last of so many tokens can be admitted, by a backlog that starts at from.
func (s State) Forecast(tokens, from int64) int64 {
	from = max(from, s.at.Now, s.PausedUntil)
	last := from
	if rate := s.API.LearntRate; rate > 0 {
		last = after(from, float64(tokens-1)/rate*1e6)
	}
	for _, o := range s.Outlooks() {
		if !o.Ordinary || !s.at.Urgent {
			last = max(last, o.LastOf(tokens, s.at.Now, from))
		}
	}
	return last
}

// LastOf is when the window admits the last of so many tokens, to a backlog that starts at from.
func (o Outlook) LastOf(tokens, now, from int64) int64 {
	if o.Kind == Drains {
		debt := max(0, o.Level-float64(from-now)*float64(o.Count)/float64(o.Period.Microseconds()))
		return after(from, (debt+float64(tokens-o.Size))*o.Cycle)
	}
	periods, within := (tokens-1)/o.Count, (tokens-1)%o.Count+1
	opens, used := from, o.Used
	for _, epoch := range o.Epochs {
		if used+within > o.Count {
			opens, used = max(opens, epoch.Ends), used-epoch.Tokens
		}
	}
	// Calendar windows differ in length, so the first are walked one by one.
	for walked := 0; o.Kind == Fixed && periods > 0 && walked < 60; walked, periods = walked+1, periods-1 {
		opens = o.boundaryAfter(opens)
	}
	return after(opens, float64(periods)*o.Cycle)
}

// after adds up to a century, so that an absurd backlog cannot overflow.
func after(from int64, micros float64) int64 {
	return from + int64(min(max(micros, 0), float64((100*365*Day).Microseconds())))
}
