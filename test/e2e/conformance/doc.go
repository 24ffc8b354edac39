// Package conformance holds the simulated cluster to the real thing: it runs one
// table of scenarios on both it and a real control plane.
package conformance
