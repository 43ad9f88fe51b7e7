package ledger

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/pipe"
)

// A step's own arguments and its reply are lists of names and values; see lua/ledger.lua.
// Both sides leave out what is 0, empty or false, since each item costs Redis time.

// args are the arguments of one step.
type args []arg

type arg struct {
	name  any // a constant string, which unlike a variable one needs no allocation to be sent
	value any
}

func (a arg) isLeftOut() bool {
	switch value := a.value.(type) {
	case int64:
		return value == 0
	case string:
		return value == ""
	}
	return a.value == 0 || a.value == false || a.value == 0.0 || a.value == uint32(0)
}

// sent drops, in place, the arguments that are left out.
func (a args) sent() args { return slices.DeleteFunc(a, arg.isLeftOut) }

func (a args) appendTo(list []any) []any {
	for _, arg := range a.sent() {
		list = append(list, arg.name, arg.value)
	}
	return list
}

// A reply gives the zero value for a name that it does not have.
type reply []any

func (s *Store) run(ctx context.Context, call pipe.Call) (reply, error) {
	return replyOf(s.pipe.Run(ctx, call))
}

func replyOf(cmd *redis.Cmd) (reply, error) {
	if text, isText := cmd.Val().(string); isText {
		return quickReply(text), nil
	}
	return cmd.Slice()
}

// quickReply names the parts of lua/quick.lua's reply.
func quickReply(text string) reply {
	next := func() int64 {
		var digits string
		digits, text, _ = strings.Cut(text, " ")
		return parseNumber(digits)
	}
	tokens, room, used, comeBack := next(), next(), next(), next()
	return reply{"tokens", tokens, "room", room, "used", used, "comeBack", comeBack, "head", text}
}

func (r reply) nameAt(i int) string {
	name, _ := r[i].(string)
	return name
}

// all gives the values of a name that is repeated for each window.
func (r reply) all(name string) (values []any) {
	for i := 0; i+1 < len(r); i += 2 {
		if r.nameAt(i) == name {
			values = append(values, r[i+1])
		}
	}
	return values
}

func (r reply) value(name string) any {
	for i := 0; i+1 < len(r); i += 2 {
		if r.nameAt(i) == name {
			return r[i+1]
		}
	}
	return nil
}

func (r reply) text(name string) string {
	text, _ := r.value(name).(string)
	return text
}

func (r reply) number(name string) int64 { return numberOf(r.value(name)) }

func (r reply) numbers(name string) (numbers []int64) {
	for _, value := range r.all(name) {
		numbers = append(numbers, numberOf(value))
	}
	return numbers
}

// parseNumber gives 0 for text that is not a number.
func parseNumber(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

func numberOf(value any) int64 {
	n, _ := value.(int64)
	return n
}
