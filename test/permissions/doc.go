// Package permissions holds belay to the policies in docs/permissions. It is only
// for tests: its own run each [Use] on the simulator, and those of test/e2e
// run the same on a real API server.
package permissions
