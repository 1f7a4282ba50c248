package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"millrace/internal/textfile"
)

// A property is one entry of a .properties file. Its value is kept as it was written, because Java and
// librdkafka read a backslash differently, and a value that nothing uses need not be readable.
type property struct {
	name string
	raw  string // with continued lines joined
	line int
}

const javaSpace = " \t\f"

var (
	entry = regexp.MustCompile(`^((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)$`)
	// A run of \uXXXX is one match, since Java writes a character beyond U+FFFF as two of them.
	escapes = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4})+|\\.?`)
)

// parseProperties follows java.util.Properties. A backslash never continues the line of a name for which
// oneLine is true. Errors repeat no value, since any may be a secret.
func parseProperties(text string, oneLine func(name string) bool) (all []property, err error) {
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
		p, joined := property{line: next}, first
		if !oneLine(nameOn(first)) {
			joined, next, err = joinLines(first, lines, next)
			if err != nil {
				return nil, err
			}
		}
		if joined == "" {
			continue
		}
		parts := entry.FindStringSubmatch(joined)
		name, ok := unescape(parts[1])
		p.name, p.raw = strings.TrimFunc(name, isInvisible), parts[2]
		switch {
		case strings.ContainsRune(parts[1], utf8.RuneError):
			return nil, fmt.Errorf("line %d has a name that is not UTF-8; save the file as UTF-8", p.line)
		case !ok || p.name == "":
			return nil, fmt.Errorf("line %d does not begin with a name; write one NAME=VALUE a line", p.line)
		}
		all = append(all, p)
	}
	last := map[string]int{}
	for _, p := range all {
		last[p.name] = p.line
	}
	return slices.DeleteFunc(all, func(p property) bool { return last[p.name] != p.line }), nil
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
func joinLines(line string, lines []string, next int) (string, int, error) {
	var joined strings.Builder
	for endsInBackslash(line) {
		joined.WriteString(line[:len(line)-1])
		if next == len(lines) {
			return joined.String(), next, nil
		}
		line = strings.TrimLeft(lines[next], javaSpace)
		name := nameOn(line)
		if _, ours := lookup(name); (ours || isClientSetting(name)) && strings.Contains(line, "=") {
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

// value is what Java reads.
func (p property) value() (string, error) {
	if err := p.checkDecoded(); err != nil {
		return "", err
	}
	value, ok := unescape(p.raw)
	if !ok {
		return "", p.errorf(`has a \u that is not a whole character; in NAME=VALUE, write \\ for a backslash`)
	}
	return value, nil
}

func (p property) checkDecoded() error {
	if strings.ContainsRune(p.raw, utf8.RuneError) {
		return p.errorf("is not UTF-8; save the file as UTF-8")
	}
	return nil
}

func (p property) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: the value of %.100q %s", p.line, p.name, fmt.Sprintf(format, args...))
}
