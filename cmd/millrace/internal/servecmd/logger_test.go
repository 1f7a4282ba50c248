package servecmd

import (
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestServerOutputIsSafeOnATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b2J\r\n\u202eb\x7f"
	t.Setenv("NO_COLOR", "1")
	var out strings.Builder
	logger := newLogger(&out, true, zerolog.InfoLevel)
	logger.Warn().Str("client", hostile).Strs("topics", []string{hostile}).Err(errors.New(hostile)).Int("count", 7).Msg(hostile)
	line := strings.TrimSuffix(out.String(), "\n")
	if strings.ContainsAny(line, "\x1b\u009b\r\n\u202e\x7f") || strings.Count(line, "[2J") != 4 || !strings.Contains(line, " count=7") {
		t.Errorf("got %q", line)
	}
}
