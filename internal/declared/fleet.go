package declared

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// A Fleet is what the workers that count have declared.
type Fleet struct {
	// Groups are in order of precedence: those that run, the newest first, and then the others, the last to stop first.
	Groups []Group
}

// A Group is the workers that have one declaration, and either all run or all have stopped.
type Group struct {
	Declaration
	digest  string
	Running bool
	Names   []string
}

func newFleet(workers []worker, texts map[string]string, now time.Time) (f Fleet, err error) {
	slices.SortFunc(workers, func(a, b worker) int {
		switch aRuns, bRuns := a.runs(now), b.runs(now); {
		case aRuns && bRuns:
			return cmp.Or(cmp.Compare(b.Since, a.Since), cmp.Compare(a.id, b.id))
		case aRuns:
			return -1
		case bRuns:
			return 1
		}
		return cmp.Or(cmp.Compare(b.Seen, a.Seen), cmp.Compare(a.id, b.id))
	})
	for _, w := range workers {
		i := slices.IndexFunc(f.Groups, func(g Group) bool { return g.digest == w.digest && g.Running == w.runs(now) })
		if i >= 0 {
			f.Groups[i].Names = append(f.Groups[i].Names, w.Name)
		} else if text, stored := texts[w.digest]; stored {
			g := Group{digest: w.digest, Running: w.runs(now), Names: []string{w.Name}}
			if err := json.Unmarshal([]byte(text), &g.Declaration); err != nil {
				return Fleet{}, fmt.Errorf("cannot read what the worker %q declares: %w", w.Name, err)
			}
			f.Groups = append(f.Groups, g)
		}
	}
	return f, nil
}

// IsEmpty tells that no worker has declared anything.
func (f Fleet) IsEmpty() bool { return len(f.Groups) == 0 }

// RunsSchedule tells whether a worker that is running has the schedule.
func (f Fleet) RunsSchedule(name string) bool {
	return slices.ContainsFunc(f.Groups, func(g Group) bool {
		_, declared := g.Schedules[name]
		return declared && g.Running
	})
}

// Over merges the workers' declarations. Only the names that no worker has come from the file.
func (f Fleet) Over(file Declaration) Declaration {
	merged := Empty()
	for _, g := range slices.Backward(append(slices.Clone(f.Groups), Group{Declaration: file})) {
		maps.Copy(merged.Limits, g.Limits)
		maps.Copy(merged.Types, g.Types)
		for name := range g.Types { // to have no policy is a choice too
			delete(merged.Policies, name)
		}
		maps.Copy(merged.Policies, g.Policies)
		maps.Copy(merged.Schedules, g.Schedules)
	}
	// Where running workers read a payload in different ways, nobody can say how a task will be read.
	for _, g := range f.Groups {
		for name, t := range g.Types {
			if g.Running && !reflect.DeepEqual(t.Rules, merged.Types[name].Rules) {
				merged.Types[name] = merged.Types[name].leftToWorkers()
			}
		}
	}
	return merged
}

func (t Type) leftToWorkers() Type {
	t.Rules = slices.Clone(t.Rules)
	for i := range t.Rules {
		if t.Rules[i].Cost = InGo; t.Rules[i].Key != "" {
			t.Rules[i].Key = InGo
		}
	}
	return t
}
