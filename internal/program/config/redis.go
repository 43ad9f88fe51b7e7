package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/schema"
)

// Redis says how to reach a single server, a Sentinel group or a cluster.
type Redis struct {
	single   *redis.Options
	sentinel *redis.FailoverOptions
	cluster  *redis.ClusterOptions
}

// RedisWith describes a single server.
func RedisWith(options *redis.Options) *Redis { return &Redis{single: options} }

// Client returns a new client, which the caller closes. It makes no connection.
func (r *Redis) Client() redis.UniversalClient {
	// go-redis fills defaults into the options that it is given.
	switch {
	case r.sentinel != nil:
		return redis.NewFailoverClient(new(*r.sentinel))
	case r.cluster != nil:
		return redis.NewClusterClient(new(*r.cluster))
	}
	return redis.NewClient(new(*r.single))
}

// String describes the deployment without its credentials.
func (r *Redis) String() string {
	switch {
	case r.sentinel != nil:
		return fmt.Sprintf("master %s, database %d, through the sentinels at %s",
			r.sentinel.MasterName, r.sentinel.DB, strings.Join(r.sentinel.SentinelAddrs, ", "))
	case r.cluster != nil:
		return "the cluster at " + strings.Join(r.cluster.Addrs, ", ")
	}
	return fmt.Sprintf("%s, database %d", r.single.Addr, r.single.DB)
}

func readRedis(v value) *Redis {
	if !v.present() {
		return nil
	}
	if !v.isMapping() {
		return &Redis{single: readRedisURL(v)}
	}
	f := v.fields(schema.Redis)
	if count(f["url"], f["sentinel"], f["cluster"]) != 1 && !anyFaulty(f["url"], f["sentinel"], f["cluster"]) {
		v.fail("needs exactly one of url, sentinel and cluster")
	}
	o := &redis.Options{}
	if f["url"].present() {
		o = readRedisURL(f["url"])
	}
	o.Username = cmp.Or(f["username"].text(), o.Username)
	o.Password = cmp.Or(f["password"].text(), o.Password)
	o.DB = int(f["db"].number(int64(o.DB)))
	o.TLSConfig = cmp.Or(readTLS(f["tls"]), o.TLSConfig)
	switch {
	case f["sentinel"].present():
		s := f["sentinel"].fields(schema.Sentinel)
		return &Redis{sentinel: &redis.FailoverOptions{
			MasterName:       s["master"].required().word(""),
			SentinelAddrs:    readAddresses(s["addrs"]),
			SentinelUsername: s["username"].text(),
			SentinelPassword: s["password"].text(),
			Username:         o.Username, Password: o.Password, DB: o.DB, TLSConfig: o.TLSConfig,
		}}
	case f["cluster"].present():
		if o.DB != 0 {
			f["db"].fail("a cluster has only database 0")
		}
		return &Redis{cluster: &redis.ClusterOptions{
			Addrs:    readAddresses(f["cluster"]),
			Username: o.Username, Password: o.Password, TLSConfig: o.TLSConfig,
		}}
	}
	return &Redis{single: o}
}

// count says how many of the values are present.
func count(values ...value) (n int) {
	for _, v := range values {
		if v.present() {
			n++
		}
	}
	return n
}

func readRedisURL(v value) *redis.Options {
	options, err := parseRedisURL(v.word(""), "goes under the password key")
	v.check(err)
	return cmp.Or(options, &redis.Options{})
}

// RedisAt describes the single server at a URL. Its error never has the password.
func RedisAt(text string) (*Redis, error) {
	options, err := parseRedisURL(text, "must be percent-encoded")
	return RedisWith(options), err
}

func parseRedisURL(text, passwordAdvice string) (*redis.Options, error) {
	// An unescaped / ? or # in a password moves the rest of it into other parts
	// of the URL, and parsers quote those parts in their errors.
	u, err := url.Parse(text)
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") || (u.Host == "" && u.Scheme != "unix") {
		return nil, errors.New("must be a URL such as redis://user:password@host:6379/0; a password with / ? # or % in it " + passwordAdvice)
	}
	return redis.ParseURL(text)
}

func readAddresses(v value) []string {
	var addresses []string
	for _, item := range v.list() {
		addresses = append(addresses, readAddress(item))
	}
	if len(addresses) == 0 {
		v.fail("needs at least one host:port")
	}
	return addresses
}

func readTLS(v value) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if !v.isMapping() {
		if v.boolean() {
			return config
		}
		return nil
	}
	f := v.fields(schema.TLS)
	config.ServerName = f["server_name"].word("")
	if f["ca"].present() {
		pem, err := os.ReadFile(f["ca"].path())
		f["ca"].check(err)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			f["ca"].fail("the file holds no PEM certificate")
		}
	}
	if count(f["cert"], f["key"]) > 0 {
		pair, err := tls.LoadX509KeyPair(f["cert"].required().path(), f["key"].required().path())
		if !f["key"].faulty() {
			f["cert"].check(err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

// sameAs tells whether two deployments are reached in the same way. Either may be nil.
func (r *Redis) sameAs(other *Redis) bool {
	if r == nil || other == nil {
		return r == other
	}
	own, ownRoots := r.withoutRoots()
	others, otherRoots := other.withoutRoots()
	return reflect.DeepEqual(own, others) && ownRoots.Equal(otherRoots)
}

// withoutRoots takes the CA certificates out of a copy, since a pool of them cannot be compared field by field.
func (r *Redis) withoutRoots() (rest Redis, roots *x509.CertPool) {
	takeRoots := func(config *tls.Config) *tls.Config {
		if config = config.Clone(); config != nil {
			roots, config.RootCAs = config.RootCAs, nil
		}
		return config
	}
	switch {
	case r.sentinel != nil:
		rest.sentinel = new(*r.sentinel)
		rest.sentinel.TLSConfig = takeRoots(r.sentinel.TLSConfig)
	case r.cluster != nil:
		rest.cluster = new(*r.cluster)
		rest.cluster.TLSConfig = takeRoots(r.cluster.TLSConfig)
	default:
		rest.single = new(*r.single)
		rest.single.TLSConfig = takeRoots(r.single.TLSConfig)
	}
	return rest, roots
}
