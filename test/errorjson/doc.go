// Package errorjson tests that the errors of every package have one JSON form.
package errorjson
