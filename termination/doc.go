// Package termination responds when AWS takes an instance away: it holds the
// lifecycle hook, runs the caller's work, completes the action, and only then
// deletes the message.
//
// It can't stop AWS. No hook delays a Spot reclaim or a direct EC2 termination,
// and a notice can come late or not at all. Delivery is at least once, and notices
// merge only within a process, so work must be safe to repeat, and to run in two
// replicas at once.
//
// A [Source] gives each announcement as a [Notice]: [NewQueue] reads SQS, and
// [NewMetadata] the instance metadata service. A [Handler] does the rest. A Lambda
// function can call [Parse] by itself. For Kubernetes, package
// [github.com/belay/belay/termination/kube] is a complete handler.
package termination
