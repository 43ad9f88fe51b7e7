package config

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/throttle"
)

func readReplies(v value, limits []httptask.Limit) []throttle.Reply {
	var replies []throttle.Reply
	for _, item := range v.list() {
		replies = append(replies, readReply(item, limits))
	}
	return replies
}

func readReply(v value, limits []httptask.Limit) throttle.Reply {
	f := v.fields(schema.Reply)
	reply := throttle.Reply{
		Status:   int(f["status"].number(0)),
		Field:    readReplyPath(f["field"]),
		Header:   f["header"].word(""),
		Equals:   readEquals(f["equals"]),
		Contains: f["contains"].word(""),
		Limit:    f["limit"].word(""),
		Then:     throttle.Action(f["then"].required().choice()),
		For:      readReplyPath(f["for"]),
	}
	if field, err := hint.Rule(reply).Check(); err != nil && !v.faulty() {
		f[field].check(err)
	}
	if reply.Limit != "" && !slices.ContainsFunc(limits, func(l httptask.Limit) bool { return l.Name == reply.Limit }) {
		f["limit"].check(fmt.Errorf("%q is not one of this task's limits", reply.Limit))
	}
	return reply
}

// readEquals spells YAML's False and Null as JSON does, since that is what they are compared with.
func readEquals(v value) string {
	if v.isScalar() && v.node.Value != "" {
		switch v.node.ShortTag() {
		case "!!null":
			return "null"
		case "!!bool":
			return v.oneOf("true", "false")
		}
	}
	return v.word("")
}
