// Package declared keeps what workers declare in Redis, so that the commands need no copy of it.
//
// Each worker and each scheduler has a [Publisher]. [Read] gives the [Fleet], which merges their declarations.
package declared

import (
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/throttle"
)

// InGo stands for a payload's field, or a queue, that Go code chooses. Only the workers can run that code.
const InGo = "(Go code)"

// A Declaration is a worker's limits, task types, policies and schedules, by name. It is stored as JSON.
// It has no place for a URL, a header, a payload or a reply rule, since those may hold secrets.
type Declaration struct {
	Limits    map[string]Limit    `json:"limits,omitempty"`
	Types     map[string]Type     `json:"types,omitempty"`
	Policies  map[string]Policy   `json:"policies,omitempty"`
	Schedules map[string]Schedule `json:"schedules,omitempty"`
}

// Limit has the fields of [throttle.Limit], and converts to it.
type Limit struct {
	Rates       []throttle.Rate              `json:"rates,omitempty"`
	Window      throttle.Window              `json:"window,omitempty"`
	Burst       int64                        `json:"burst,omitempty"`
	Timezone    string                       `json:"timezone,omitempty"`
	Margin      time.Duration                `json:"margin,omitempty"`
	Concurrency int                          `json:"concurrency,omitempty"`
	Unit        string                       `json:"unit,omitempty"`
	MaxPause    time.Duration                `json:"max_pause,omitempty"`
	Adapt       *bool                        `json:"adapt,omitempty"`
	Breaker     *bool                        `json:"breaker,omitempty"`
	Replies     []throttle.Reply             `json:"-"`
	Reserve     float64                      `json:"reserve,omitempty"`
	Mode        throttle.Mode                `json:"mode,omitempty"`
	Tiers       map[string]throttle.Override `json:"tiers,omitempty"`
	Overrides   map[string]throttle.Override `json:"overrides,omitempty"`
}

// A Type is a type of task, or a pattern of them.
type Type struct {
	Queue string `json:"queue"`
	Rules []Rule `json:"rules,omitempty"`
}

// A Rule puts a type under one limit. Key, Tier and Cost are paths into the payload, or [InGo].
type Rule struct {
	Limit     string    `json:"limit"`
	AnyOf     []string  `json:"any_of,omitempty"`
	Key       string    `json:"key,omitempty"`
	Tier      string    `json:"tier,omitempty"`
	Cost      string    `json:"cost,omitempty"`
	FixedCost int64     `json:"fixed_cost,omitempty"`
	Estimate  *Estimate `json:"estimate,omitempty"`
	Urgent    bool      `json:"urgent,omitempty"`
	Pushback  bool      `json:"pushback,omitempty"`
}

// Estimate has the fields of httptask.Estimate, and converts to it.
type Estimate struct {
	Tokens    []string `json:"tokens,omitempty"`
	Plus      []string `json:"plus,omitempty"`
	FixedPlus int64    `json:"fixed_plus,omitempty"`
	Template  int64    `json:"template,omitempty"`
}

// A Policy is a type's policy. Merge, Ordered and ZoneField are paths into the payload, or [InGo].
type Policy struct {
	Expire    time.Duration   `json:"expire,omitempty"`
	Merge     string          `json:"merge,omitempty"`
	Ordered   string          `json:"ordered,omitempty"`
	From      string          `json:"from,omitempty"`
	To        string          `json:"to,omitempty"`
	Days      string          `json:"days,omitempty"`
	Timezone  string          `json:"timezone,omitempty"`
	ZoneField string          `json:"zone_field,omitempty"`
	Notify    *queue.Callback `json:"notify,omitempty"`
}

// A Schedule is all that it takes to report on one. Its tasks stay with its workers.
type Schedule struct {
	Cron     string `json:"cron"`
	Timezone string `json:"timezone,omitempty"`
	Queue    string `json:"queue"`
	Batch    bool   `json:"batch,omitempty"`
}

// Empty gives a declaration whose maps are ready for use.
func Empty() Declaration {
	return Declaration{Limits: map[string]Limit{}, Types: map[string]Type{}, Policies: map[string]Policy{}, Schedules: map[string]Schedule{}}
}
