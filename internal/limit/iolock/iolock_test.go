package iolock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestHoldersSleepOneAfterAnotherInSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		var holders sync.WaitGroup
		start := time.Now()
		for range 5 {
			holders.Go(func() {
				m.Lock()
				defer m.Unlock()
				time.Sleep(time.Hour)
			})
		}
		holders.Wait()
		if took := time.Since(start); took != 5*time.Hour {
			t.Errorf("five holders of an hour each took %s", took)
		}
	})
}
