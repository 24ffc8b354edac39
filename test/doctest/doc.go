// Package doctest holds the tests that keep the manual true: its Go snippets
// compile, and its links lead somewhere.
package doctest
