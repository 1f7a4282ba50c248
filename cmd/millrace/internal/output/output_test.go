package output

import (
	"encoding/json"
	"strings"
	"testing"
)

// hostile would clear a screen in two ways, forge a line, reverse one and erase a character.
const hostile = "a\x1b[2J\u009b2J\r\n\u202eb\x7f"

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`café 日本 👍 "C:\dir"`: `café 日本 👍 "C:\dir"`,
		hostile:              `a\u001b[2J\u009b2J\r\n\u202eb\u007f`,
		"\xff\t\ufffd":       "\\xff\\t\ufffd",
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestJSONIsSafeOnATerminalAndKeepsItsMeaning(t *testing.T) {
	var out strings.Builder
	if err := WriteJSON(&out, hostile); err != nil {
		t.Fatal(err)
	}
	if want := `"a\u001b[2J\u009b2J\r\n\u202eb\u007f"` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
	var decoded string
	if err := json.Unmarshal([]byte(out.String()), &decoded); err != nil || decoded != hostile {
		t.Errorf("decoded %q, %v", decoded, err)
	}
}
