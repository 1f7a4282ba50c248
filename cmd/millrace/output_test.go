package main

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

// unruly would clear a screen in two ways, forge a line, reverse one and erase a character.
const unruly = "a\x1b[2J\u009b2J\r\n\u202eb\x7f"

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`café 日本 👍 "C:\dir"`: `café 日本 👍 "C:\dir"`,
		unruly:               `a\u001b[2J\u009b2J\r\n\u202eb\u007f`,
		"\xff\t\ufffd":       "\\xff\\t\ufffd",
	} {
		if got := escape(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestJSONIsSafeOnATerminalAndKeepsItsMeaning(t *testing.T) {
	var out strings.Builder
	if err := writeJSON(&out, unruly); err != nil {
		t.Fatal(err)
	}
	if want := `"a\u001b[2J\u009b2J\r\n\u202eb\u007f"` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
	var decoded string
	if err := json.Unmarshal([]byte(out.String()), &decoded); err != nil || decoded != unruly {
		t.Errorf("decoded %q, %v", decoded, err)
	}
}

func TestServerOutputIsSafeOnATerminal(t *testing.T) {
	t.Setenv("NO_COLOR", "1")
	var out strings.Builder
	logger := newLogger(&out, true, zerolog.InfoLevel)
	logger.Warn().Str("client", unruly).Strs("topics", []string{unruly}).Err(errors.New(unruly)).Int("count", 7).Msg(unruly)
	line := strings.TrimSuffix(out.String(), "\n")
	if strings.ContainsAny(line, "\x1b\u009b\r\n\u202e\x7f") || strings.Count(line, "[2J") != 4 || !strings.Contains(line, " count=7") {
		t.Errorf("got %q", line)
	}
}
