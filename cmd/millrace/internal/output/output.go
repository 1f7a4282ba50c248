// Package output writes what commands print. Results go to standard output, and notes to standard error.
// Everything is escaped, since names and messages may come from other people's clients.
package output

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
)

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool { return isatty.IsTerminal(f.Fd()) }

// Escape replaces control characters by escape sequences, so that text from a client, a broker or a file cannot move
// the cursor, forge a line or reverse one. A line of JSON keeps its meaning: it has such characters only inside
// strings, where these escapes are legal.
func Escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\r':
			out.WriteString(`\r`)
		case r == '\t':
			out.WriteString(`\t`)
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// Linef prints one line of a command's result.
func Linef(format string, args ...any) error {
	_, err := fmt.Println(Escape(fmt.Sprintf(format, args...)))
	return err
}

// Lines prints lines of a command's result.
func Lines(lines []string) error {
	for _, line := range lines {
		if err := Linef("%s", line); err != nil {
			return err
		}
	}
	return nil
}

// WriteJSON writes value as one line.
func WriteJSON(w io.Writer, value any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, Escape(strings.TrimSuffix(line.String(), "\n")))
	return err
}

// PrintJSON writes value to standard output as one line.
func PrintJSON(value any) error { return WriteJSON(os.Stdout, value) }

// A Table is rows of cells, the headings first.
type Table [][]any

// Add appends a row.
func (t *Table) Add(cells ...any) { *t = append(*t, cells) }

// Print writes the table to standard output, in aligned columns.
func (t Table) Print() error {
	aligned := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Escape(fmt.Sprint(cell))
		}
		if _, err := fmt.Fprintln(aligned, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return aligned.Flush()
}

// Plural returns a count with its noun, as in "1 topic" or "3 topics".
func Plural[T int | int16 | int32 | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// Notef prints one line on standard error, for what is not part of a command's result.
func Notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "millrace:", Escape(fmt.Sprintf(format, args...)))
}

// NodesCell lists node ids for a table, or returns "-" if there are none. A negative id means no node.
func NodesCell[ID ~int32](nodes ...ID) string {
	var ids []string
	for _, node := range nodes {
		if node >= 0 {
			ids = append(ids, strconv.Itoa(int(node)))
		}
	}
	return cmp.Or(strings.Join(ids, ","), "-")
}

// OffsetCell formats an offset for a table, or returns "-" for nil.
func OffsetCell(offset *int64) string {
	if offset == nil {
		return "-"
	}
	return strconv.FormatInt(*offset, 10)
}
