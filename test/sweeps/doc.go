// Package sweeps holds the fault sweep of every operation in belay, as tests.
// They run a sample by default. The full sweep runs every single fault and seeded
// pairs, and prints its counts:
//
//	go test ./test/sweeps -v -full
package sweeps
