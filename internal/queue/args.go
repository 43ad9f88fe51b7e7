package queue

import "strings"

// Args are a script's arguments, which lua/args.lua turns into the table args.
//
// Its functions take names and values in turn. A value is left out, and so is nil in Lua, if it is
// false, a zero [Gate], [Lane], [Mark] or [Hold], or an empty list of gates. All others arrive as text.
type Args []any

// nextItem stands in place of a name. The fields after it are those of a new item of the list that it names.
const nextItem = "+"

// Named starts the arguments of a script.
func Named(fields ...any) Args { return make(Args, 0, len(fields)).With(fields...) }

// Item adds a table to a list.
func (a Args) Item(list string, fields ...any) Args { return append(a, nextItem, list).With(fields...) }

// With adds fields to the latest item, or to args itself if there is none yet.
func (a Args) With(fields ...any) Args {
	for i := 0; i < len(fields); i += 2 {
		if value, present := encodeArg(fields[i+1]); present {
			a = append(a, fields[i], value)
		}
	}
	return a
}

func encodeArg(value any) (encoded any, present bool) {
	var text string
	switch value := value.(type) {
	case bool:
		return "1", value
	case Gate:
		text = value.String()
	case Lane:
		text = value.String()
	case Mark:
		text = value.String()
	case Hold:
		text = value.String()
	case []Gate:
		names := make([]string, len(value))
		for i, gate := range value {
			names[i] = gate.String()
		}
		text = strings.Join(names, " ")
	default:
		return value, true
	}
	return text, text != ""
}
