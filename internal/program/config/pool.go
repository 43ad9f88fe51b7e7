package config

import (
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/redact"
)

// readPool gives nil when the key is absent.
func readPool(v value) []string {
	if !v.present() {
		return nil
	}
	members := []string{}
	for _, item := range v.list() {
		variables := redact.Secrets{}
		item.secretText(variables)
		for _, label := range variables {
			if isFileReference(label) || httptask.NamesSecret(label) {
				item.fail(label + " looks like a secret, and a member's name is stored in Redis and shown in status; use a name such as east")
			}
		}
		members = append(members, item.word(""))
	}
	if !v.faulty() {
		_, err := limit.PoolName(members)
		v.check(err)
	}
	return members
}

// checkPool holds a task's limits to one pool, whose members all fit where the request has {{task.key}}.
func checkPool(limits value, task *httptask.Task) {
	if limits.faulty() {
		return
	}
	pool := slices.Sorted(slices.Values(task.Pool()))
	for i, item := range limits.list() {
		members := task.Limits[i].AnyOf
		if members == nil {
			continue
		}
		written := item.entry("any_of")
		if !slices.Equal(pool, slices.Sorted(slices.Values(members))) {
			written.fail("differs from the task's other pool, and one member serves all its limits; give each the same members")
			continue
		}
		for j, member := range written.list() {
			member.check(task.CheckMember(members[j]))
		}
	}
}
