// Package remedy writes the commands that deal with leftovers.
package remedy

import "al.essio.dev/pkg/shellescape"

// Command joins args into a line that a POSIX shell reads back as exactly those words.
func Command(args ...string) string { return shellescape.QuoteCommand(args) }
