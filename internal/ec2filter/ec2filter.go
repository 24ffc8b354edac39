// Package ec2filter keeps text as text in the filters of EC2's Describe calls.
package ec2filter

import "strings"

// Literal returns a filter value that matches text alone, though it holds wildcards.
func Literal(text string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`).Replace(text)
}
