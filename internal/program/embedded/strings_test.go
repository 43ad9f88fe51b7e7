package embedded_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// miniredis runs EVAL with gopher-lua's own string functions, so it is the reference.
func TestStringFunctionsAgreeWithGopherLua(t *testing.T) {
	rdb := connect(t)
	script := redis.NewScript(`
		local function all(text, pattern)
			local found = {}
			for a, b, c in string.gmatch(text, pattern) do found[#found + 1] = {a, b, c} end
			return {found, {string.match(text, pattern)}, {text:match(pattern, 3)}, {string.match(text, pattern, -2)}}
		end
		local replies = {
			string.format('%d:%s %s.', -12.7, 'a%d', 2^53), string.format('%s|%d', 0.25, 1766000000123456),
			string.format('%03d %.2f%%', 7, 1.005), string.format('none', 1),
		}
		for i = 2, #ARGV do replies[#replies + 1] = all(ARGV[i], ARGV[1]) end
		return replies`)
	if err := script.Load(t.Context(), rdb).Err(); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	join := func(most int, parts ...string) string {
		var b strings.Builder
		for range 1 + random.IntN(most) {
			b.WriteString(parts[random.IntN(len(parts))])
		}
		return b.String()
	}
	for range 150 {
		pattern := join(1, "", "", "^") +
			join(4, "a", " ", "%d+", "(%d*)", "(%S+)", "(.-)", "(.*)", "a?", "()", "([^:]+)", "(([%^a]?)=)", "%%", ":", "[0-9]-", "%b::") +
			join(1, "", "", "$")
		args := []any{pattern, ""}
		for range 8 {
			args = append(args, join(8, "a", "a", " ", "1", "23", ":", "=", "%", "^", "é"))
		}
		want := describe(script.Eval(t.Context(), rdb, nil, args...))
		if got := describe(script.EvalSha(t.Context(), rdb, nil, args...)); got != want {
			t.Fatalf("%q\n got %s\nwant %s", args, got, want)
		}
	}
}
