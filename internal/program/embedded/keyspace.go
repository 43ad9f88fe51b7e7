package embedded

import (
	"reflect"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// mostVersions bounds the memory that deleted keys hold, at a few megabytes.
const mostVersions = 50_000

// keyspace is two private maps of miniredis's database 0. No API reaches them,
// so they are found by reflection. With a miniredis that lacks them the store
// is only slower: a batch of 15,000 lines then takes nearly twice the CPU. The maps need the store to be locked.
type keyspace struct {
	// versions counts the writes to each key, for WATCH. miniredis never
	// forgets a deleted key, so a long batch would grow by every task.
	versions map[string]uint
	// ttls has only the keys that expire. miniredis would sort all keys to age those.
	ttls *map[string]time.Duration // FLUSHDB replaces the map

	unusable atomic.Bool
}

func findKeyspace(m *miniredis.Miniredis) *keyspace {
	db := m.DB(0)
	k := &keyspace{ttls: privateField[map[string]time.Duration](db, "ttl")}
	if versions := privateField[map[string]uint](db, "keyVersion"); versions != nil && k.ttls != nil {
		k.versions = *versions
	} else {
		k.unusable.Store(true)
	}
	return k
}

// privateField gives nil unless db has a field of that name and type.
func privateField[T any](db *miniredis.RedisDB, name string) *T {
	field := reflect.ValueOf(db).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}

// notice leaves the maps to miniredis for good after a command that needs more
// of them than is kept up here. Sluice sends none of these.
func (k *keyspace) notice(command string) {
	switch command {
	case "WATCH", "SELECT", "SWAPDB", "MOVE", "COPY", "HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT", "HSETEX", "HGETEX":
		k.unusable.Store(true)
	}
}

func (k *keyspace) usable() bool { return !k.unusable.Load() }

// age shortens every TTL, and gives the keys that are now to be deleted.
func (k *keyspace) age(elapsed time.Duration) (expired []string) {
	for key, ttl := range *k.ttls {
		(*k.ttls)[key] = ttl - elapsed
		if ttl <= elapsed {
			expired = append(expired, key)
		}
	}
	return expired
}

// trim sets every version to zero once there are too many, and reports whether it did.
func (k *keyspace) trim() bool {
	if !k.usable() || len(k.versions) <= mostVersions {
		return false
	}
	clear(k.versions)
	return true
}
