// Package sim runs a whole fleet in simulated time, and checks the promises of docs/guarantees.md on it.
//
// The workers, asynq, the scripts and pub/sub are the real ones. They run in a [testing/synctest] bubble,
// on the embedded store, behind links that delay and break. [Generate] makes a [Scenario] from a seed,
// [Run] gives its [History], and [Verify] reads that once for each promise. [GenerateIsolation] makes
// scenarios in which some work is in trouble for good. The rest is compared with a twin run without the trouble.
//
// The order of goroutines is not repeatable, so a seed repeats a scenario and not a trace.
package sim
