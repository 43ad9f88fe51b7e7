package config

import (
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/throttle"
)

func readReplies(v value) []throttle.Reply {
	var replies []throttle.Reply
	for _, item := range v.list() {
		replies = append(replies, readReply(item))
	}
	return replies
}

func readReply(v value) throttle.Reply {
	f := v.fields(schema.Reply)
	reply := throttle.Reply{
		Status:   int(f["status"].number(0)),
		Field:    readReplyPath(f["field"]),
		Header:   f["header"].word(""),
		Equals:   readEquals(f["equals"]),
		Contains: f["contains"].word(""),
		Then:     throttle.Action(f["then"].required().choice()),
		For:      readReplyPath(f["for"]),
	}
	if field, err := hint.Rule(reply).Check(); err != nil && !v.faulty() {
		f[field].check(err)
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
