package config

import (
	"fmt"
	"strings"
)

// Problems collects what is wrong with a configuration, so that one error shows it all.
type Problems []error

// maxProblems keeps the message readable when the file is not a settings file at all.
const maxProblems = 20

// Add appends an error, unless it is nil.
func (p *Problems) Add(err error) {
	if err != nil {
		*p = append(*p, err)
	}
}

// addFor says where the assignment at fault was written.
func (p *Problems) addFor(a Assignment, err error) {
	if err != nil {
		p.Add(fmt.Errorf("%s: %w", a.Origin, err))
	}
}

// Err returns the problems as one error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

func (p Problems) Error() string {
	if len(p) == 1 {
		return p[0].Error()
	}
	var line strings.Builder
	fmt.Fprintf(&line, "%d problems:", len(p))
	for i, err := range p[:min(len(p), maxProblems)] {
		fmt.Fprintf(&line, " (%d) %v", i+1, err)
	}
	if len(p) > maxProblems {
		fmt.Fprintf(&line, " (and %d more)", len(p)-maxProblems)
	}
	return line.String()
}
