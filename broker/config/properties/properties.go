// Package properties reads files in Java's .properties syntax, in UTF-8 or in UTF-16 with a byte order mark.
//
// Unlike Java, it refuses text that would silently mean something other than it seems to, such as a comment after a
// value. Errors give the line and never the value, which may be a secret.
package properties

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"millrace/internal/textfile"
)

// A Property is one entry of a .properties file. Its value is kept as it was written, because Java and
// librdkafka read a backslash differently, and a value that nothing uses need not be readable.
type Property struct {
	Name string
	Raw  string // with continued lines joined
	Line int
}

// Reader holds what reading a file depends on.
type Reader struct {
	// IsSetting reports whether a name is a known setting. A continuation line that assigns one is refused, since the
	// backslash before it is almost certainly a mistake.
	IsSetting func(name string) bool
	// SingleLine lists the names whose lines are never continued, because a final backslash is part of their value.
	SingleLine []string
}

// ReadFile returns a file's entries in order. Of several with one name, it keeps only the last.
func (r Reader) ReadFile(path string) ([]Property, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	all, err := r.parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

const javaSpace = " \t\f"

var (
	entry = regexp.MustCompile(`^((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)$`)
	// A run of \uXXXX is one match, since Java writes a character beyond U+FFFF as two of them.
	escapes = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4})+|\\.?`)
)

// parse follows java.util.Properties.
func (r Reader) parse(text string) (all []Property, err error) {
	lines, err := splitLines(text)
	if err != nil {
		return nil, err
	}
	for next := 0; next < len(lines); {
		first := strings.TrimLeftFunc(lines[next], isInvisible)
		next++
		if first == "" || first[0] == '#' || first[0] == '!' {
			continue
		}
		p, joined := Property{Line: next}, first
		if !slices.Contains(r.SingleLine, nameOn(first)) {
			joined, next, err = r.joinLines(first, lines, next)
			if err != nil {
				return nil, err
			}
		}
		if joined == "" {
			continue
		}
		parts := entry.FindStringSubmatch(joined)
		name, ok := unescape(parts[1])
		p.Name, p.Raw = strings.TrimFunc(name, isInvisible), parts[2]
		switch {
		case strings.ContainsRune(parts[1], utf8.RuneError):
			return nil, fmt.Errorf("line %d has a name that is not UTF-8; save the file as UTF-8", p.Line)
		case !ok || p.Name == "":
			return nil, fmt.Errorf("line %d does not begin with a name; write one NAME=VALUE a line", p.Line)
		}
		all = append(all, p)
	}
	last := map[string]int{}
	for _, p := range all {
		last[p.Name] = p.Line
	}
	return slices.DeleteFunc(all, func(p Property) bool { return last[p.Name] != p.Line }), nil
}

func splitLines(text string) ([]string, error) {
	lines := textfile.Lines(text)
	for i := range lines {
		switch {
		case strings.Contains(lines[i], "\x00"):
			return nil, fmt.Errorf("line %d has a NUL byte, as UTF-16 without a byte order mark does; save the file as UTF-8", i+1)
		case strings.Contains(lines[i], textfile.ByteOrderMark):
			return nil, fmt.Errorf("line %d has a byte order mark in its middle, as where two files were joined; "+
				"begin a new line there, or remove the mark", i+1)
		}
	}
	return lines, nil
}

// joinLines appends to line those from lines[next] on that continue it, and gives the index of the first that does not.
func (r Reader) joinLines(line string, lines []string, next int) (string, int, error) {
	var joined strings.Builder
	for endsInBackslash(line) {
		joined.WriteString(line[:len(line)-1])
		if next == len(lines) {
			return joined.String(), next, nil
		}
		line = strings.TrimLeft(lines[next], javaSpace)
		name := nameOn(line)
		if r.IsSetting(name) && strings.Contains(line, "=") {
			return "", 0, fmt.Errorf(`line %d ends with a backslash, which would make %s on the next line part of its value; `+
				`remove the backslash, or write \\ for one`, next, name)
		}
		next++
	}
	return joined.String() + line, next, nil
}

func endsInBackslash(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

func nameOn(line string) string {
	return strings.TrimFunc(entry.FindStringSubmatch(line)[1], isInvisible)
}

// isInvisible includes the no-break and zero-width spaces that come with text from a web page.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// unescape reports false for a \u that is not followed by a whole character.
func unescape(raw string) (text string, ok bool) {
	ok = true
	text = escapes.ReplaceAllStringFunc(raw, func(escape string) string {
		digits, isUnicode := strings.CutPrefix(escape, `\u`)
		if !isUnicode {
			if i := slices.Index([]string{`\t`, `\n`, `\r`, `\f`}, escape); i >= 0 {
				return "\t\n\r\f"[i : i+1]
			}
			return escape[1:]
		}
		var units []uint16
		for four := range strings.SplitSeq(digits, `\u`) {
			unit, err := strconv.ParseUint(four, 16, 16)
			units, ok = append(units, uint16(unit)), ok && err == nil
		}
		runes := utf16.Decode(units)
		ok = ok && slices.Equal(utf16.Encode(runes), units)
		return string(runes)
	})
	return text, ok
}

// Value returns the value as Java reads it.
func (p Property) Value() (string, error) {
	if err := p.checkDecoded(); err != nil {
		return "", err
	}
	value, ok := unescape(p.Raw)
	if !ok {
		return "", p.errorf(`has a \u that is not a whole character; in NAME=VALUE, write \\ for a backslash`)
	}
	return value, nil
}

// Literal returns the value as librdkafka reads it, with every backslash kept. It refuses one whose backslashes could all
// be Java's escapes, since it cannot tell which was meant.
func (p Property) Literal() (string, error) {
	if strings.Contains(p.Raw, `\`) && javaEscaped.MatchString(p.Raw) {
		return "", p.errorf("is ambiguous: its backslashes are escapes in a Java file, and part of the value in a librdkafka one; " +
			"write it without escapes, or give it by a flag or in sasl.jaas.config")
	}
	return p.Raw, cmp.Or(p.checkDecoded(), p.CheckVisible())
}

// javaEscaped matches a value in which every backslash is one that Java writes when it stores printable text.
var javaEscaped = regexp.MustCompile(`^(?:[^\\]|\\[\\#!:= ]|\\u[[:xdigit:]]{4})*$`)

func (p Property) checkDecoded() error {
	if strings.ContainsRune(p.Raw, utf8.RuneError) {
		return p.errorf("is not UTF-8; save the file as UTF-8")
	}
	return nil
}

func (p Property) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: the value of %.100q %s", p.Line, p.Name, fmt.Sprintf(format, args...))
}

var (
	trailingComment = regexp.MustCompile(`(^|\s)#`)
	droppedEscape   = regexp.MustCompile(`^\\[[:alnum:]]$`)
)

// CheckAsMeant refuses a value that Java reads without complaint, but not as its author meant.
func (p Property) CheckAsMeant() error {
	if trailingComment.MatchString(p.Raw) {
		return p.errorf(`has a # that may begin a comment; put a comment on a line of its own, or write \# if it is part of the value`)
	}
	for _, escape := range escapes.FindAllString(p.Raw, -1) {
		if droppedEscape.MatchString(escape) && !strings.ContainsAny(escape, "tnrf") {
			return p.errorf(`has a backslash that would be dropped; write \\ for one, or remove it`)
		}
	}
	return p.CheckVisible()
}

// CheckVisible refuses a value with a no-break or zero-width space in it.
func (p Property) CheckVisible() error {
	if textfile.HasHiddenSpace(strings.TrimSpace(p.Raw)) {
		return p.errorf("has a no-break or zero-width space; retype it, or give it by a flag or a variable if that is meant")
	}
	return nil
}
