package authn

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"millrace/internal/textfile"
)

// emptyError is a parser's answer to content that is not damaged, and lists nothing.
type emptyError struct{ error }

func isEmptied(err error) bool {
	_, empty := errors.AsType[emptyError](err)
	return empty || errors.Is(err, fs.ErrNotExist)
}

// watched is a value parsed from small files, which are read again for each use. That costs far less than the handshake
// that needs the value, and unlike modification times the content cannot miss a change.
type watched[T any] struct {
	paths []string // an empty one has no content
	parse func(contents [][]byte) (T, error)
	// denyAll is the value while the file is empty or missing. It is set only for a file that says who may connect.
	denyAll *T
	logger  zerolog.Logger
	value   atomic.Pointer[T]
	mu      struct {
		sync.Mutex
		contents [][]byte
		failure  string // of the last read
	}
}

func watch[T any](logger zerolog.Logger, parse func([][]byte) (T, error), denyAll *T, paths ...string) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, denyAll: denyAll, logger: logger}
	contents, err := w.read()
	if err != nil {
		return nil, err
	}
	value, err := parse(contents)
	if err != nil {
		return nil, err
	}
	w.mu.contents = contents
	w.value.Store(&value)
	return w, nil
}

func (w *watched[T]) read() (contents [][]byte, err error) {
	contents = make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if path != "" && err == nil {
			contents[i], err = os.ReadFile(path)
		}
	}
	return contents, err
}

// last is the value as of the last call of current. It reads no file.
func (w *watched[T]) last() T { return *w.value.Load() }

func (w *watched[T]) current() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	contents, err := w.read()
	var failure string
	if err != nil {
		failure = err.Error()
	}
	if failure == w.mu.failure && slices.EqualFunc(contents, w.mu.contents, bytes.Equal) {
		return w.last()
	}
	w.mu.contents, w.mu.failure = contents, failure
	var value T
	if err == nil {
		value, err = w.parse(contents)
	}
	files := strings.Join(strings.Fields(strings.Join(w.paths, " ")), " ")
	switch {
	case err == nil:
		w.value.Store(&value)
		w.logger.Info().Str("files", files).Msg("reloaded")
	case w.denyAll != nil && isEmptied(err):
		w.value.Store(w.denyAll)
		w.logger.Error().Err(err).Str("files", files).Msg("the file is emptied or removed, so it lets nobody in")
	default:
		w.logger.Error().Err(err).Str("files", files).Msg("cannot reload; what was read before stays in force")
	}
	return w.last()
}

// warnIfPublic warns of a secret that every user can read. It does not refuse, since containers commonly mount secrets
// so.
func warnIfPublic(logger zerolog.Logger, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		logger.Warn().Str("file", path).Msg("every user of this machine may read a file that holds a secret; run chmod o-r on it")
	}
}

// minSecretBytes keeps a recorded challenge from being solved by guessing.
const minSecretBytes = 16

// WatchSecrets gives the lines of a file as it is at each call. While the file is emptied or removed it
// gives one secret that no other node has, so that the list is never empty.
func WatchSecrets(path string, logger zerolog.Logger) (func() [][]byte, error) {
	warnIfPublic(logger, path)
	parse := func(contents [][]byte) ([][]byte, error) {
		secrets, err := parseSecrets(contents)
		for _, warning := range secretWarnings(secrets) {
			logger.Warn().Str("file", path).Msg(warning)
		}
		return secrets, err
	}
	w, err := watch(logger, parse, &[][]byte{[]byte(rand.Text())}, path)
	if err != nil {
		return nil, err
	}
	return w.current, nil
}

func isUTF16(content []byte) bool {
	return bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff"))
}

// secretWarnings describes lines that are probably not the secrets that were meant. They are accepted all the same,
// since a running cluster may rely on them.
func secretWarnings(secrets [][]byte) (warnings []string) {
	if slices.ContainsFunc(secrets, func(s []byte) bool { return s[0] == '#' }) {
		warnings = append(warnings, "a line of the secret file begins with #, and is accepted as a secret like any other; "+
			"the file cannot have comments")
	}
	if len(secrets) > 0 && isUTF16(secrets[0]) {
		warnings = append(warnings, "the secret file is UTF-16 and is taken byte for byte, "+
			"so its secrets differ from the same text in UTF-8")
	}
	return warnings
}

func parseSecrets(contents [][]byte) (secrets [][]byte, _ error) {
	for line := range bytes.Lines(contents[0]) { // a secret need not be text, so it is not decoded
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(textfile.ByteOrderMark)))
		if len(line) > 0 {
			secrets = append(secrets, line)
		}
	}
	tooShort := fmt.Errorf("each line is a secret, and needs at least %d characters; make one with 'openssl rand -hex 32'", minSecretBytes)
	short := slices.ContainsFunc(secrets, func(s []byte) bool { return len(s) < minSecretBytes })
	switch {
	case len(secrets) == 0:
		return nil, emptyError{tooShort}
	case short && isUTF16(secrets[0]):
		return nil, errors.New("the file is UTF-16; save it as UTF-8")
	case short:
		return nil, tooShort
	}
	return secrets, nil
}
