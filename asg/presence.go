package asg

// Presence is what a [Cache] knows of an instance. Later releases may add values.
type Presence string

const (
	// Unknown is an instance of a group that is not watched, one too new to have
	// been seen, or an empty provider ID. It does not mean that the instance is gone.
	Unknown Presence = ""
	// NotEC2 is a provider ID of another kind, such as Fargate, HyperPod or hybrid.
	NotEC2 Presence = "not-ec2"
	// Present is an instance that a watched group holds and counts.
	Present Presence = "present"
	// Leaving is an instance that a watched group is terminating or detaching.
	Leaving Presence = "leaving"
	// Departed is an instance that was seen to leave a watched group. The cache
	// remembers the last 10,000, for an hour. It may still be running.
	Departed Presence = "departed"
)

// String returns the presence as a word, which for the zero value is "unknown".
func (p Presence) String() string {
	if p == Unknown {
		return "unknown"
	}
	return string(p)
}

// InstanceChecker is the look-ups of a [Cache] or a [Snapshot], for callers to embed or fake.
type InstanceChecker interface {
	HasInstance(id string) bool
	Lookup(id string) Presence
}

var (
	_ InstanceChecker = (*Cache)(nil)
	_ InstanceChecker = (*Snapshot)(nil)
)
