package httptask

import "slices"

// Paths lists every payload path that the task reads, sorted and once each.
func (t *Task) Paths() []string {
	paths := []string{t.Body, t.Policy.Merge, t.Policy.Ordered, t.Policy.ZonePath}
	for _, part := range t.URL.parts {
		paths = append(paths, part.path)
	}
	for name := range t.Headers {
		paths = append(paths, t.headerPaths(name)...)
	}
	if t.Template != nil {
		for _, part := range t.Template.parts {
			paths = append(paths, part.path)
		}
	}
	for _, limit := range t.Limits {
		paths = append(paths, limit.Key, limit.Tier, limit.Cost)
		if limit.Estimate != nil {
			paths = slices.Concat(paths, limit.Estimate.Tokens, limit.Estimate.Plus)
		}
	}
	if t.Lookup != nil {
		paths = append(paths, t.Lookup.By)
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return !t.isField(path) })
}

// isField is false for a path that means the pool's member or a lookup's column.
func (t *Task) isField(path string) bool {
	return path != "" && (path != memberPath || t.Pool() == nil) && !t.isColumn(path)
}
