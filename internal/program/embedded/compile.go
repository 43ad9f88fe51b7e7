package embedded

import (
	"regexp"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

// rareAPI matches a use of what [interpreter] lacks: parts of Redis's Lua API,
// another database, and a refusal of scripts within scripts.
var rareAPI = regexp.MustCompile(`\bredis\.(log|LOG_|sha1hex|set|replicate)|\b(os|server)\.\w|(?i:['"](select|eval\w*)['"])`)

// everCompiled maps a script's source to its *lua.FunctionProto, which never changes. All stores share it, since tests start hundreds.
var everCompiled sync.Map

// compile gives nil for a script that is left to miniredis, such as one with a syntax error.
func compile(source string) *lua.FunctionProto {
	if code, known := everCompiled.Load(source); known {
		return code.(*lua.FunctionProto)
	}
	if rareAPI.MatchString(source) {
		return nil
	}
	chunk, err := parse.Parse(strings.NewReader(source), "<string>")
	if err != nil {
		return nil
	}
	code, err := lua.Compile(chunk, "")
	if err != nil {
		return nil
	}
	startTablesSmall(code)
	everCompiled.Store(source, code)
	return code
}

// startTablesSmall gives each {} room for a few entries. With no size, gopher-lua makes room for 32 at the first.
func startTablesSmall(code *lua.FunctionProto) {
	// An instruction has its operation in the top 6 bits, and a new table's two sizes in the low 18.
	const operationShift, sizeBits, fewOfEach = 26, 1<<18 - 1, 4<<9 | 4
	for i, instruction := range code.Code {
		if int(instruction>>operationShift) == lua.OP_NEWTABLE && instruction&sizeBits == 0 {
			code.Code[i] |= fewOfEach
		}
	}
	for _, inner := range code.FunctionPrototypes {
		startTablesSmall(inner)
	}
}
