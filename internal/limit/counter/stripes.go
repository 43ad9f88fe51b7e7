package counter

import (
	"sync/atomic"
	"unsafe"
)

const (
	stripeBits  = 4
	stripeCount = 1 << stripeBits
)

// stripes are a count in parts, each on a cache line of its own.
type stripes [stripeCount]stripe

type stripe struct {
	atomic.Int64
	_ [56]byte
}

// ownStripe picks a part by the address of the caller's stack, which tells
// goroutines apart at no cost. Any part would be correct.
func ownStripe() int {
	const smallestStackBits, goldenRatio = 11, 0x9E3779B97F4A7C15
	var onStack byte
	return int(uint64(uintptr(unsafe.Pointer(&onStack))>>smallestStackBits) * goldenRatio >> (64 - stripeBits))
}

func (s *stripes) sum() (total int64) {
	for i := range s {
		total += s[i].Load()
	}
	return total
}

// empty takes all that s holds. s may be nil.
func (s *stripes) empty() (total int64) {
	for i := 0; s != nil && i < stripeCount; i++ {
		total += s[i].Swap(0)
	}
	return total
}
