package asg

import "strings"

const (
	scheme    = "aws://"
	shortID   = len("i-01234567")
	longestID = len("i-0123456789abcdef0")
)

// ParseProviderID returns the EC2 instance id in a Node's provider ID. It reads
// "aws:///us-east-1a/i-0abc…", the same without a zone, and a bare id, in any
// letter case and with any space around them. It returns false for everything
// else, such as Fargate, HyperPod and hybrid nodes and the empty string.
func ParseProviderID(providerID string) (instanceID string, ok bool) {
	id := strings.ToLower(idPart(providerID))
	digits, ok := strings.CutPrefix(id, "i-")
	if !ok || (len(id) != shortID && len(id) != longestID) || strings.Trim(digits, "0123456789abcdef") != "" {
		return "", false
	}
	return id, true
}

// idPart returns the part of a provider ID where an instance id would be,
// without checking it. It is on the path of every look-up, and never allocates.
func idPart(providerID string) string {
	s := strings.TrimSpace(providerID)
	if len(s) < len(scheme) || (s[:len(scheme)] != scheme && (s[3] != ':' || !strings.EqualFold(s[:len(scheme)], scheme))) {
		return s
	}
	s = strings.TrimPrefix(s[len(scheme):], "/")
	return s[strings.IndexByte(s, '/')+1:] // past the zone, if there is one
}
