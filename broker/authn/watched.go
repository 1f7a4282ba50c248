package authn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"
)

// watched is a value made from small files. Reading them costs far less than the handshake that needs
// them, and unlike their times their content cannot mislead.
type watched[T any] struct {
	paths  []string // an empty one has no content
	parse  func(contents [][]byte) (T, error)
	logger zerolog.Logger
	mu     struct {
		sync.Mutex
		contents [][]byte
		value    T
	}
}

func watch[T any](logger zerolog.Logger, parse func([][]byte) (T, error), paths ...string) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, logger: logger}
	contents, err := w.read()
	if err == nil {
		w.mu.contents = contents
		w.mu.value, err = parse(contents)
	}
	return w, err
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

func (w *watched[T]) current() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	contents, err := w.read()
	if slices.EqualFunc(contents, w.mu.contents, bytes.Equal) {
		return w.mu.value
	}
	w.mu.contents = contents
	var value T
	if err == nil {
		value, err = w.parse(contents)
	}
	files := strings.Join(strings.Fields(strings.Join(w.paths, " ")), " ")
	if err != nil {
		w.logger.Error().Err(err).Str("files", files).Msg("cannot reload; what was read before stays in force")
		return w.mu.value
	}
	w.logger.Info().Str("files", files).Msg("reloaded")
	w.mu.value = value
	return value
}

// warnIfPublic does not refuse, since containers are commonly given their secrets in this mode.
func warnIfPublic(logger zerolog.Logger, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		logger.Warn().Str("file", path).Msg("every user of this machine may read a file that holds a secret; run chmod o-r on it")
	}
}

// minSecretBytes keeps a recorded challenge from being solved by guessing.
const minSecretBytes = 16

// WatchSecrets gives the lines of a file as it is at each call.
func WatchSecrets(path string, logger zerolog.Logger) (func() [][]byte, error) {
	warnIfPublic(logger, path)
	w, err := watch(logger, func(contents [][]byte) (secrets [][]byte, _ error) {
		for line := range bytes.Lines(bytes.TrimPrefix(contents[0], []byte("\ufeff"))) {
			if line = bytes.TrimSpace(line); len(line) > 0 {
				secrets = append(secrets, line)
			}
		}
		if len(secrets) == 0 || slices.ContainsFunc(secrets, func(s []byte) bool { return len(s) < minSecretBytes }) {
			return nil, fmt.Errorf("a secret needs at least %d characters; make one with 'openssl rand -hex 32'", minSecretBytes)
		}
		return secrets, nil
	}, path)
	return w.current, err
}

// Refusal is a failed login. Its text is for the log; the client is told only Public, so that it
// cannot learn which users exist.
type Refusal struct {
	Public string
	Cause  error
}

func (r *Refusal) Error() string { return r.Cause.Error() }

// Public is what a client may be told of an error.
func Public(err error) string {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Public
	}
	return err.Error()
}
