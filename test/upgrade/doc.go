// Package upgrade tests that today's code carries on from a release's. The release is
// killed after each of its writes in turn, and today's code finishes the work, or undoes it.
//
// The test takes each commit in api/releases from git, and builds itself again with
// package program linked to that code. So both run in one process, on one simulated world.
package upgrade
