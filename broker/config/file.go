package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"millrace/internal/textfile"
)

// readProperties reads a file in Java's .properties syntax, in UTF-8 or with a byte order mark. Of two
// entries with one name, the last counts.
func readProperties(path string, oneLine func(name string) bool) ([]property, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	all, err := parseProperties(text, oneLine)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

// readFile reads a broker's settings file.
func readFile(path string, found *problems) (layer []Assignment) {
	if path == "" {
		return nil
	}
	all, err := readProperties(path, func(string) bool { return false })
	if _, unread := errors.AsType[*os.PathError](err); unread {
		err = fmt.Errorf("cannot read the settings file: %w; check the path given to --config", err)
	}
	found.add(err)
	for _, p := range all {
		value, err := p.value()
		_, ours := lookup(p.name)
		if err == nil && (ours || safeguards[p.name] != nil) {
			err = p.checkAsMeant()
		}
		if err != nil {
			found.add(fmt.Errorf("%s: %w", path, err))
			continue
		}
		layer = append(layer, Assignment{Name: p.name, Value: value, Origin: path})
	}
	return layer
}

var (
	trailingComment = regexp.MustCompile(`(^|\s)#`)
	droppedEscape   = regexp.MustCompile(`^\\[[:alnum:]]$`)
)

// checkAsMeant refuses what Java reads without complaint, and not as their author meant.
func (p property) checkAsMeant() error {
	if trailingComment.MatchString(p.raw) {
		return p.errorf(`has a # that may begin a comment; put a comment on a line of its own, or write \# if it is part of the value`)
	}
	for _, escape := range escapes.FindAllString(p.raw, -1) {
		if droppedEscape.MatchString(escape) && !strings.ContainsAny(escape, "tnrf") {
			return p.errorf(`has a backslash that would be dropped; write \\ for one, or remove it`)
		}
	}
	return p.checkVisible()
}

func (p property) checkVisible() error {
	if textfile.HasHiddenSpace(strings.TrimSpace(p.raw)) {
		return p.errorf("has a no-break or zero-width space; retype it, or give it by a flag or a variable if that is meant")
	}
	return nil
}
