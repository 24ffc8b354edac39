package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/belay/belay/inventory"
)

// show prints a table of the findings, then the evidence for each and the remedy for those that remain.
func show(out io.Writer, r *inventory.Report, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	var text, details bytes.Buffer
	fmt.Fprintf(&text, "groups: %d, instances: %d, nodes: %d, findings: %d\n", r.Groups, r.Instances, r.Nodes, len(r.Findings))
	if len(r.Unchecked) > 0 {
		fmt.Fprintf(&text, "not looked for: %v\n", r.Unchecked)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for i, f := range r.Findings {
		if i == 0 {
			fmt.Fprintln(table, "\n#\tKIND\tRESOURCE\tAGE\tREPAIR")
		}
		age, repair := "-", "by hand"
		if !f.Since.IsZero() {
			age = duration.HumanDuration(f.Age())
		}
		switch {
		case f.Acknowledged:
			repair = "acknowledged"
		case f.Repairable:
			repair = "on request"
		case f.Kind == inventory.KindHeld:
			repair = "not needed"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", i+1, f.Kind, oneLine(f.Resource.String()), age, cmp.Or(string(f.Outcome), repair))

		fmt.Fprintf(&details, "\n%d. %s\n", i+1, oneLine(f.Evidence))
		if f.Message != "" {
			fmt.Fprintf(&details, "   %s: %s\n", f.Outcome, oneLine(f.Message))
		}
		if needsAttention(f) {
			fmt.Fprintf(&details, "   $ %s\n", oneLine(f.Remedy))
		}
	}
	_ = table.Flush() // into memory
	_, err := out.Write(append(text.Bytes(), details.Bytes()...))
	return err
}

// oneLine keeps text that came from a tag from breaking the table or steering the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
