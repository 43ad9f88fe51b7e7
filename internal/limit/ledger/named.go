package ledger

import (
	"context"
	"strconv"

	"github.com/sluice/sluice/internal/limit/pipe"
)

// A step's own arguments and its reply are lists of names and values; see lua/ledger.lua.
// Both sides leave out what is 0, empty or false, since each item costs Redis time.

// args are the arguments of one step.
type args []struct {
	name  string
	value any
}

func (a args) appendTo(list []any) []any {
	for _, arg := range a {
		switch arg.value {
		case int64(0), 0, uint32(0), 0.0, "", false:
		default:
			list = append(list, arg.name, arg.value)
		}
	}
	return list
}

// A reply gives the zero value for a name that it does not have.
type reply []any

func (s *Store) run(ctx context.Context, call pipe.Call) (reply, error) {
	return s.pipe.Run(ctx, call).Slice()
}

// all gives the values of a name that is repeated for each window.
func (r reply) all(name string) (values []any) {
	for i := 0; i+1 < len(r); i += 2 {
		if r[i] == name {
			values = append(values, r[i+1])
		}
	}
	return values
}

func (r reply) value(name string) any {
	for i := 0; i+1 < len(r); i += 2 {
		if r[i] == name {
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

// numberOf also reads digits, which is how lua/quick.lua may keep a number.
func numberOf(value any) int64 {
	n, _ := value.(int64)
	if digits, ok := value.(string); ok {
		n, _ = strconv.ParseInt(digits, 10, 64)
	}
	return n
}
