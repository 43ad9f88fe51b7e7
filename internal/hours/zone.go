package hours

import (
	"fmt"
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // for machines without zone files
)

// mostZones bounds the cache. It is more than there are zones, but a file system may know each under many spellings.
const mostZones = 1024

// zoneName keeps a name from a payload from being read as any other path. Each part of a zone's name
// starts with a capital, unlike the files beside the zones that differ between machines, such as "localtime".
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]{0,31}(/[A-Z][\w+-]{0,31}){0,2}$`)

var zones = struct {
	sync.RWMutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{}}

// Zone gives the time zone with a name such as "Europe/Paris", or UTC for "". It refuses "Local",
// on which workers could disagree. The name may come from a payload.
func Zone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	zones.RLock()
	zone := zones.byName[name]
	zones.RUnlock()
	if zone != nil {
		return zone, nil
	}
	if name == "Local" || !zoneName.MatchString(name) {
		return nil, unknownZone(name)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, unknownZone(name)
	}
	zones.Lock()
	defer zones.Unlock()
	if len(zones.byName) >= mostZones {
		clear(zones.byName)
	}
	zones.byName[name] = zone
	return zone, nil
}

func unknownZone(name string) error {
	return fmt.Errorf(`%.60q is not a time zone, such as "Europe/Paris" or "UTC"`, name)
}
