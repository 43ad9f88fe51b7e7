package config

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/proxy"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/internal/redact"
)

const (
	defaultMaxWait = 30 * time.Second
	defaultMaxBody = 32 << 20
)

var proxyName = regexp.MustCompile(schema.ProxyName)

func (c *Config) readProxies(v, token value) {
	c.Proxies = map[string]*proxy.Route{}
	for _, entry := range v.entries() {
		c.Proxies[entry.name] = c.readProxy(entry)
	}
	if len(c.Proxies) > 0 && !token.present() {
		v.fail("needs token too, since whoever can reach the proxy spends the API's key; add a line such as token: ${SLUICE_TOKEN}")
	}
}

func (c *Config) readProxy(v value) *proxy.Route {
	if !proxyName.MatchString(v.name) {
		v.fail("a proxy's name is part of its URL, so it may hold only up to 40 letters, digits, _ and -")
	}
	f := v.fields(schema.Proxy)
	route := &proxy.Route{
		Task: httptask.Task{
			Limits:  c.readTaskLimits(f["limits"].required()),
			Lookup:  readLookup(f["lookup"]),
			Secrets: redact.Secrets{},
		},
		MaxWait: f["max_wait"].duration(defaultMaxWait, time.Millisecond),
		MaxBody: f["max_body"].number(defaultMaxBody),
	}
	readURL(f["url"].forCalls(), &route.Task)
	readHeaders(f["headers"].forCalls(), &route.Task)
	for _, header := range f["headers"].entries() {
		if slices.Contains(proxy.OwnHeaders, http.CanonicalHeaderKey(header.name)) {
			header.fail("is set by the proxy itself")
		}
	}
	if !f["limits"].faulty() {
		f["url"].check(route.CheckHost())
		for i, item := range f["limits"].list() {
			item.check(proxy.CheckLimit(route.Limits[i]))
		}
	}
	checkPool(f["limits"], &route.Task)
	if route.Lookup != nil {
		f["lookup"].check(proxy.CheckPath(route.Lookup.By))
	}
	if paths := route.Placeholders(); len(paths) > 0 && !v.faulty() {
		v.check(fmt.Errorf("has no payload to fill {{%s}} from; its url and headers take only a pool's {{task.key}} and a lookup's {{lookup.COLUMN}}", paths[0]))
	}
	if route.Lookup != nil && !v.faulty() {
		c.openLookup(f["lookup"], &route.Task)
		asTask := Task{Task: route.Task, Type: "proxy:" + v.name}
		c.keepTenantsApart(f["lookup"], &asTask)
		route.Limits = asTask.Limits
	}
	return route
}
