//go:build unix

package faults

import "testing"

func TestLimitsOnAnotherRedis(t *testing.T) {
	r := newSplitRig(t, mixed(1))
	r.warmUp()
	bucket := space.Ledger("tenant", "a")
	if r.admin.Exists(t.Context(), bucket).Val() != 1 || r.rdb.Exists(t.Context(), bucket).Val() != 0 {
		t.Error("the counts are not on the limits' Redis alone")
	}
	if stray := r.admin.Keys(t.Context(), "*{default}*").Val(); len(stray) > 0 {
		t.Errorf("the limits' Redis holds the queue's %q", stray)
	}
	r.wipe()
	r.awaitFullRate()
	r.finish()
}
