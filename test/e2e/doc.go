// Package e2e tests belay against real servers on loopback: moto for AWS's wire
// format, and a Kubernetes control plane. It is a module of its own, so that
// belay's importers don't inherit its dependencies. The script named run, beside
// this file, installs the servers and runs the tests.
package e2e
