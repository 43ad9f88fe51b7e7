// Package config reads the program's YAML file. Every fault is reported with
// its file, line and field, and none with a secret.
package config

import (
	"cmp"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/program/proxy"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/throttle"
)

// Config is a checked config file with its defaults filled in.
type Config struct {
	Redis       *Redis // nil when the file names none
	LimitsRedis *Redis // nil when limits share the queue's
	Prefix      string
	Concurrency int
	Queues      map[string]int
	Listen      string
	Token       string // guards what Listen serves; "" for none
	TokenFault  error  // why the token's variable or file gives none; only a command that listens minds
	KeyLabels   bool
	LogJSON     bool
	LogLevel    slog.Level
	Limits      map[string]throttle.Limit
	Tasks       map[string]*Task
	Proxies     map[string]*proxy.Route
	Schedules   map[string]Schedule
	Lookups     map[string]*table.File // the lookup files, by path
}

// Load reads a file, with variables from the environment.
func Load(file string) (*Config, error) { return load(file, false) }

func load(file string, withoutSecrets bool) (*Config, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	doc := newDocument(file, os.LookupEnv)
	doc.withoutSecrets = withoutSecrets
	return readConfig(doc, data)
}

// Parse reads the content of a file, with variables from lookup. The error
// is an [*Error], or [Faults] if there are several.
func Parse(file string, data []byte, lookup func(string) (string, bool)) (*Config, error) {
	return readConfig(newDocument(file, lookup), data)
}

func readConfig(doc *document, data []byte) (*Config, error) {
	top, err := doc.parse(data)
	if err != nil {
		return nil, err
	}
	f := top.fields(schema.File)
	c := &Config{
		Redis:       readRedis(f["redis"]),
		LimitsRedis: readRedis(f["limits_redis"]),
		Prefix:      readPrefix(f["prefix"]),
		Concurrency: int(f["concurrency"].number(20)),
		Queues:      readQueues(f["queues"]),
		Listen:      readListen(f["listen"]),
		KeyLabels:   f["key_labels"].boolean(),
		Limits:      readLimits(f["limits"]),
		Lookups:     map[string]*table.File{},
	}
	if c.Redis == nil && c.LimitsRedis != nil && !f["redis"].faulty() {
		f["limits_redis"].fail("needs redis too, for the queue")
	}
	c.readToken(f["token"])
	c.readLog(f["log"])
	c.readTasks(f["tasks"])
	c.readProxies(f["proxy"], f["token"])
	c.readSchedules(f["schedules"])
	if err := doc.err(); err != nil {
		return nil, err
	}
	return c, nil
}

func readPrefix(v value) string {
	prefix := v.word(keys.DefaultPrefix)
	v.check(keys.CheckPrefix(prefix))
	return prefix
}

func readQueues(v value) map[string]int {
	queues := map[string]int{}
	for _, entry := range v.entries() {
		if strings.TrimSpace(entry.name) == "" {
			entry.fail("a queue needs a name")
		}
		entry.declared = schema.QueueWeight
		queues[entry.name] = int(entry.number(1))
	}
	return queues
}

func readListen(v value) string {
	if !v.present() {
		return ""
	}
	return readAddress(v)
}

func readAddress(v value) string {
	address := v.word("")
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		v.fail("must be host:port")
	}
	return address
}

func (c *Config) readLog(v value) {
	f := v.fields(schema.Log)
	c.LogJSON = f["format"].choice() == "json"
	level := cmp.Or(f["level"].choice(), "info")
	f["level"].check(c.LogLevel.UnmarshalText([]byte(level)))
}

// Logger returns a logger in the configured format and level.
func (c *Config) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
