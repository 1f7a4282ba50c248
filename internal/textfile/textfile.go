// Package textfile reads the small text files that people write by hand, so that all of them are read alike.
package textfile

import (
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ByteOrderMark is how that mark reads once it is decoded.
const ByteOrderMark = "\ufeff"

// Decode reads UTF-8, or the UTF-16 that a byte order mark announces. Other bytes become utf8.RuneError.
func Decode(content []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return string(text), err
}

var lineBreak = regexp.MustCompile(`\r\n?|\n`)

// Lines splits text at any line ending, and drops the byte order marks that files bring along when they are joined.
func Lines(text string) []string {
	lines := lineBreak.Split(text, -1)
	for i := range lines {
		lines[i] = strings.Trim(lines[i], ByteOrderMark)
	}
	return lines
}

// HasHiddenSpace reports whether text has one of the spaces that come with text from a web page, and look like
// plain ones or none.
func HasHiddenSpace(text string) bool { return strings.ContainsAny(text, "\u00a0\u2007\u202f\u200b") }
