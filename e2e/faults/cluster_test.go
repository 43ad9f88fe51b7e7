//go:build unix

package faults

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

const pendingList = "asynq:{default}:pending"

// A nodeFault readies a fault of one node, before any worker has connected to it.
type nodeFault func(*testing.T, *redistest.Cluster, *redistest.Server) (begin, end func())

var nodeFaults = map[string]nodeFault{
	"killed": func(_ *testing.T, cluster *redistest.Cluster, node *redistest.Server) (begin, end func()) {
		return node.Kill, func() {
			node.Restart(true)
			cluster.AwaitReady()
		}
	},
	"frozen": func(_ *testing.T, _ *redistest.Cluster, node *redistest.Server) (begin, end func()) {
		return node.Freeze, node.Thaw
	},
	"slow": func(t *testing.T, cluster *redistest.Cluster, node *redistest.Server) (begin, end func()) {
		l := linkNode(t, cluster, node)
		return func() { l.set(condition{latency: time.Second}) }, func() { l.set(condition{}) }
	},
}

// newCluster starts one whose nodes keep their data, and serve on when another is down.
func newCluster(t *testing.T) (*redistest.Cluster, deployment) {
	t.Helper()
	cluster := redistest.RealCluster(t, slices.Concat(durable, []string{"--cluster-require-full-coverage", "no"})...)
	return cluster, deployment{workers: fmt.Sprintf("redis: {cluster: %s}", addrList(cluster))}
}

func addrList(cluster *redistest.Cluster) string {
	return `["` + strings.Join(cluster.Addrs(), `", "`) + `"]`
}

func linkNode(t *testing.T, cluster *redistest.Cluster, node *redistest.Server) *link {
	t.Helper()
	l := newLink(t, node.Addr)
	cluster.Announce(node, l.addr)
	return l
}

func TestHealthyTenantsKeepTheirRateWhenAClusterNodeFails(t *testing.T) {
	// The outage is longer than asynq's 5 s between heartbeats, and than a call's timeout.
	const outage, arrivalGap = 6 * time.Second, 200 * time.Millisecond
	binary := parallel(t, plainWorker)
	for name, fault := range nodeFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, d := newCluster(t)
			node := nodeOfCountsAlone(cluster)
			healthy := tenantNames(cluster, func(n *redistest.Server) bool { return n != node })
			affected := tenantNames(cluster, func(n *redistest.Server) bool { return n == node })
			begin, end := fault(t, cluster, node)
			tr := newTrial(t, binary, d, independent(slices.Concat(healthy, affected)))
			tr.warmUp()

			tr.measureRate(func() bool {
				from := stamp.Now()
				begin()
				// New tasks of the affected tenants share the pending list with everyone's.
				for i := 0; stamp.Now()-from < outage; i++ {
					must(t, tr.backlog.enqueue(tenant{name: affected[i%len(affected)], taskType: "single"}))
					time.Sleep(arrivalGap)
				}
				tr.known.bystanders = []bystanders{{keys: healthy, during: span{from, stamp.Now()}}}
				end()
				tr.awaitFullRate()
				return tr.known.checkBystanders() == nil
			})
			tr.finish()
		})
	}
}

// nodeOfCountsAlone picks a node, and moves off it the keys that every tenant needs.
// It picks the worst one: that of asynq's list of servers. Every heartbeat writes
// there, and asynq starts no task while its heartbeat waits for a reply.
func nodeOfCountsAlone(cluster *redistest.Cluster) *redistest.Server {
	node := cluster.NodeOf("asynq:servers")
	for _, key := range []string{pendingList, space.Global("{clock}:record"), space.Global("live")} {
		if cluster.NodeOf(key) == node {
			cluster.MoveSlot(key)
		}
	}
	return node
}

// tenantNames finds two tenants whose counts are on nodes that pass a test.
func tenantNames(cluster *redistest.Cluster, wanted func(*redistest.Server) bool) (names []string) {
	for i := 0; len(names) < 2; i++ {
		if name := fmt.Sprint("tenant", i); wanted(cluster.NodeOf(space.Ledger("tenant", name))) {
			names = append(names, name)
		}
	}
	return names
}

func TestFleetRecoversWhenTheQueuesClusterNodeIsBack(t *testing.T) {
	binary := parallel(t, plainWorker)
	for _, name := range []string{"killed", "frozen"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, d := newCluster(t)
			begin, end := nodeFaults[name](t, cluster, cluster.NodeOf(pendingList))
			tr := newTrial(t, binary, d, mixed(1))
			tr.warmUp()
			begin()
			time.Sleep(4 * time.Second) // calls time out after 3 s
			end()
			tr.awaitFullRate()
			tr.finish()
		})
	}
}

func TestFullRateWithAClusterFarAway(t *testing.T) {
	binary := parallel(t, plainWorker)
	cluster, d := newCluster(t)
	var links []*link
	for _, node := range cluster.Nodes {
		links = append(links, linkNode(t, cluster, node))
	}
	newTrial(t, binary, d, mixed(1)).runFarAway(links...)
}

func TestClusterWithSlotsMoving(t *testing.T) {
	binary := parallel(t, plainWorker)
	cluster := redistest.RealCluster(t)
	for _, node := range cluster.Nodes {
		node.AddUser("sluice", "secret", documentedACL(t)...)
	}
	d := deployment{workers: fmt.Sprintf(`redis: {cluster: %s, username: sluice, password: secret}`, addrList(cluster))}
	tr := newTrial(t, binary, d, mixed(1))
	tr.warmUp()
	requireSpread(tr, cluster)
	for _, key := range []string{space.Ledger("provider", ""), space.Ledger("serial", ""), space.Global("{clock}:record")} {
		finish := cluster.BeginMove(key)
		tr.pause(time.Second)
		finish()
	}
	// The worst order moves the keys that a queue's scripts declare, and not yet the tasks.
	tr.signalAll(syscall.SIGSTOP)
	must(t, tr.backlog.enqueue(tr.workload.tenants[0]))
	finish := cluster.BeginMove(space.Queue("default")+"due", pendingList)
	tr.signalAll(syscall.SIGCONT)
	time.Sleep(2 * time.Second)
	finish()
	tr.awaitFullRate()
	tr.finish()
	if tr.mostLogged("CROSSSLOT") > 0 {
		t.Error("a call crossed slots")
	}
}

// requireSpread takes permits for twenty keys that would all share a slot if
// their braces counted, and looks for their buckets on every node.
func requireSpread(tr *trial, cluster *redistest.Cluster) {
	limiter := tr.limiter()
	for i := range 20 {
		if _, err := limiter.Wait(tr.Context(), throttle.Need{Limit: "tenant", Key: fmt.Sprintf("{same}spread%d", i)}); err != nil {
			tr.Fatal(err)
		}
	}
	for _, node := range cluster.Nodes {
		if buckets, err := node.Client(tr).Keys(tr.Context(), "*spread*").Result(); len(buckets) == 0 {
			tr.Errorf("a node has none of the twenty buckets: %v", err)
		}
	}
}
