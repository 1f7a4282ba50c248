package servecmd

import (
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"

	"millrace/cmd/millrace/internal/output"
)

// newLogger writes for people on a terminal, and JSON lines anywhere else.
func newLogger(out io.Writer, terminal bool, level zerolog.Level) zerolog.Logger {
	// Whole seconds, the default, cannot order the steps of a start or a failover.
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	if terminal {
		out = zerolog.ConsoleWriter{
			Out:              out,
			TimeFormat:       time.TimeOnly + ".000",
			FormatPrepare:    escapeMessage,
			FormatFieldValue: func(value any) string { return output.Escape(fmt.Sprintf("%s", value)) },
		}
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger()
}

// escapeMessage escapes an event's message, which the console writer would print as it is.
func escapeMessage(event map[string]any) error {
	if message, ok := event[zerolog.MessageFieldName].(string); ok {
		event[zerolog.MessageFieldName] = output.Escape(message)
	}
	return nil
}
