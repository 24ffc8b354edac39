// Package stack starts real servers for a test, on free loopback ports, and stops
// them when the test ends.
//
// [Moto] checks AWS's wire format, not its behaviour. [Kubernetes] is a real
// control plane with no real kubelet. Each takes a few seconds to start, so a test
// with many cases should share one among its subtests.
package stack
