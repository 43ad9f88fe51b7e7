package ledger

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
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
