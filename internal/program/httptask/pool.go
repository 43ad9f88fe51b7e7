package httptask

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
)

const (
	// In a task with a pool, memberPath means the member and not a field of the payload.
	memberPath        = "task.key"
	memberPlaceholder = "{{" + memberPath + "}}"
	// anyMember stands in where it must not matter which member a call gets. It is valid in a host, a port and a number.
	anyMember = "0"
)

var writtenMember = regexp.MustCompile(`\{\{\s*task\.key\s*\}\}`)

// Pool gives the members of the task's pool, or nil if it has none.
func (t *Task) Pool() []string {
	for _, l := range t.Limits {
		if l.AnyOf != nil {
			return l.AnyOf
		}
	}
	return nil
}

// sample gives the values for a call that is not made.
func (t *Task) sample(payload []byte) values {
	v := values{payload: payload, id: taskIDPlaceholder, hasLookup: t.Lookup != nil}
	if pool := t.Pool(); len(pool) > 0 {
		v.member = pool[0]
	}
	return v
}

// CheckHost reports a host that is left open, in a task with no pool or lookup to fill it.
func (t *Task) CheckHost() error {
	if t.URL.hostHasMember() && t.Pool() == nil {
		return errors.New(memberPlaceholder + " is a pool's member, and none of the task's limits has any_of")
	}
	if t.URL.hostHasColumn() && t.Lookup == nil {
		return errors.New("the host names a column, and the task has no lookup")
	}
	return nil
}

// CheckMember reports a member that cannot stand wherever the task has {{task.key}}.
func (t *Task) CheckMember(member string) error {
	v := values{member: member}
	if t.URL.hostHasMember() && (!isHostText(member) || !t.URL.hasValidHost(v)) {
		return errors.New("does not give the url a valid host and port")
	}
	for _, part := range t.URL.parts {
		if v.hasMemberFor(part.piece) {
			if _, err := part.fill(v); err != nil {
				return fmt.Errorf("url: %w", err)
			}
		}
	}
	for name := range t.Headers {
		for _, p := range t.headerPieces(name) {
			if v.hasMemberFor(p) {
				if _, err := p.fillHeader(name, v); err != nil {
					return fmt.Errorf("header %s: %w", name, err)
				}
			}
		}
	}
	if t.Template != nil {
		for _, part := range t.Template.parts {
			if v.hasMemberFor(part.piece) {
				if _, err := part.fill(v); err != nil {
					return fmt.Errorf("body: %w", err)
				}
			}
		}
	}
	return nil
}

// onlyMemberFills tells whether the pieces have the member, and no other placeholder.
func (t *Task) onlyMemberFills(pieces []piece) bool {
	return t.Pool() != nil && hasPlaceholder(pieces) && !slices.ContainsFunc(pieces, func(p piece) bool { return p.path != "" && p.path != memberPath })
}

// variesByTask tells whether the pieces have a placeholder for the task's ID or for a field of its payload.
func (t *Task) variesByTask(pieces []piece) bool {
	return slices.ContainsFunc(pieces, func(p piece) bool { return t.isField(p.path) })
}

// NamesSecret tells whether a variable's name, such as LLM_API_KEY, is that of a credential.
func NamesSecret(name string) bool { return secretHeader.MatchString(name) }
