package config

import (
	"fmt"
	"strings"
)

// problems gathers what is wrong with a configuration, so that one start shows it all.
type problems []error

// maxProblems keeps the message readable when the file is not a settings file at all.
const maxProblems = 20

func (p *problems) add(err error) {
	if err != nil {
		*p = append(*p, err)
	}
}

// addFor says where the assignment at fault was written.
func (p *problems) addFor(a Assignment, err error) {
	if err != nil {
		p.add(fmt.Errorf("%s: %w", a.Origin, err))
	}
}

// err is nil if there are none.
func (p problems) err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

func (p problems) Error() string {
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
