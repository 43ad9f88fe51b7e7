package queue

import (
	"context"
	"embed"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/pipe"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var sharedLua = []string{"args", "codec", "lane", "policy", "notice", "batch", "ending", "pending"}

// NewScript joins lua/<name>.lua of files, for each name, behind the functions
// that all scripts share. The script works when Redis is out of memory. It panics if a file is missing.
func NewScript(files embed.FS, names ...string) *redis.Script {
	return redis.NewScript(readLua(luaFiles, sharedLua...) + readLua(luaFiles, "full") + readLua(files, names...))
}

// NewPutScript is NewScript for a script that adds tasks, which a full Redis refuses. The script can also
// call the functions of lua/put.lua, and takes its arguments from [PutArgs].
func NewPutScript(files embed.FS, names ...string) *redis.Script {
	return redis.NewScript(readLua(luaFiles, sharedLua...) + readLua(luaFiles, "put") + readLua(files, names...))
}

func readLua(files embed.FS, names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return source.String()
}

// Run runs a script with the KEYS that the shared functions expect.
func (q *Queue) Run(ctx context.Context, s *redis.Script, args Args) *redis.Cmd {
	if q.pipe == nil {
		return s.Run(ctx, q.rdb, q.keys, args...)
	}
	return q.pipe.Run(ctx, pipe.Call{Script: s, Keys: q.keys, Args: args})
}

// ScriptKeys gives those KEYS, for a caller that sends a script itself.
func (q *Queue) ScriptKeys() []string { return q.keys }

// Ask is Run for a script whose reply is a record.
func (q *Queue) Ask(ctx context.Context, s *redis.Script, args Args) (Reply, error) {
	return q.Run(ctx, s, args).Slice()
}

// RunAsynqs runs one of asynq's own scripts on this queue.
func (q *Queue) RunAsynqs(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if q.pipe == nil {
		return q.rdb.EvalSha(ctx, sha, keys, args...)
	}
	return q.pipe.Run(ctx, pipe.Call{SHA: sha, Keys: keys, Args: args})
}

// RoundTrip is the time that recent scripts took, or 0 if that is not measured.
func (q *Queue) RoundTrip() time.Duration {
	if q.pipe == nil {
		return 0
	}
	return q.pipe.RoundTrip(q.keys[0])
}
