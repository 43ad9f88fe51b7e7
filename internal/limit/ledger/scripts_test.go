package ledger

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	luaComment = regexp.MustCompile(`--.*`)
	redisCall  = regexp.MustCompile(`redis\.p?call\(\s*([^,)]+)(?:,\s*([^,)]+))?`)
	literalKey = regexp.MustCompile(`^KEYS\[\d+\]$`)
)

// unportable lists the calls in a script that a strict proxy would refuse.
func unportable(source string) (calls []string) {
	for _, call := range redisCall.FindAllStringSubmatch(luaComment.ReplaceAllString(source, ""), -1) {
		if command, key := call[1], call[2]; command != "'PUBLISH'" && !literalKey.MatchString(key) {
			calls = append(calls, call[0])
		}
	}
	return calls
}

func TestTheLimitersScriptsNameKeysLiterallyAndNeverAskTheTime(t *testing.T) {
	if bad := unportable("local key = KEYS[1]\nredis.call('GET', key)\nredis.pcall('TIME')\nredis.call('GET', KEYS[i])"); len(bad) != 3 {
		t.Fatalf("the check finds %q, want all three calls", bad)
	}
	scripts := 0
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".lua") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, call := range unportable(string(source)) {
			t.Errorf("%s: %s", path, call)
		}
		scripts++
		return err
	})
	if err != nil || scripts < 15 {
		t.Errorf("read %d scripts: %v", scripts, err)
	}
}

// A name that only one side knows would read as zero, and nothing else would say so.
func TestGoAndLuaUseTheSameNames(t *testing.T) {
	namesIn := func(files, pattern string) (names []string) {
		paths, _ := filepath.Glob(files)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(luaComment.ReplaceAllString(string(source), ""), -1) {
				names = append(names, match[1])
			}
		}
		slices.Sort(names)
		return slices.Compact(names)
	}
	sent, read := namesIn("*.go", `(?:\t|, |args\{)\{"(\w+)", `), namesIn("lua/*.lua", `(?:args\.|numberArg\(')(\w+)`)
	if len(sent) < 40 || !slices.Equal(sent, read) {
		t.Errorf("Go sends the arguments\n%v, and Lua reads\n%v", sent, read)
	}
	set := slices.Concat(namesIn("lua/*.lua", `\breply\.(\w+)`), namesIn("lua/*.lua", `(\w+) = `))
	wanted := namesIn("*.go", `\.(?:number|numbers|text|all)\("(\w+)"\)`)
	if missing := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(set, name) }); len(wanted) < 15 || len(missing) > 0 {
		t.Errorf("of the %d names that Go reads from replies, no script sets %v", len(wanted), missing)
	}
}
