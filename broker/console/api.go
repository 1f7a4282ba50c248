package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"millrace/broker/auth"
	"millrace/broker/config"
)

const (
	// apiHeader must be on every call. No form or image can add it, and another site's script would need CORS.
	apiHeader = auth.ConsoleHeader
	// callTimeout is short enough to report the timeout before the server's write deadline.
	callTimeout  = writeTimeout - 2*time.Second
	maxBodyBytes = 2 << 20
	pageSize     = 50
)

// httpError is an error with its HTTP status.
type httpError struct {
	status  int
	message string
}

func (f *httpError) Error() string { return f.message }

func failf(status int, format string, args ...any) error {
	return &httpError{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	if f, ok := errors.AsType[*httpError](err); ok {
		return f.status
	}
	return http.StatusServiceUnavailable
}

// endpoint serves one call of the pages' API. A reply is JSON, and an error one line of text.
func endpoint[Reply any](s *server, serve func(context.Context, *http.Request) (Reply, error)) http.Handler {
	return s.protected(func(w http.ResponseWriter, r *http.Request) error {
		if r.Header.Get(apiHeader) == "" {
			return failf(http.StatusForbidden, "the request lacks the header %s", apiHeader)
		}
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		reply, err := serve(ctx, r)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // the browser has gone
		return nil
	})
}

// change is endpoint for a call that changes something, and so needs at least the given http.console.mode.
func change[Reply any](s *server, mode string, serve func(context.Context, *http.Request) (Reply, error)) http.Handler {
	return endpoint(s, func(ctx context.Context, r *http.Request) (reply Reply, _ error) {
		if has := s.settings.ConsoleMode; has != mode && has != config.ConsoleManage {
			return reply, failf(http.StatusForbidden, "this node's console is in the mode %s; this needs http.console.mode=%s", has, mode)
		}
		return serve(ctx, r)
	})
}

// done is the reply to a change that has nothing to tell.
type done struct{}

func body[Body any](r *http.Request) (b Body, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&b)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return b, failf(http.StatusRequestEntityTooLarge, "the console takes at most %d bytes at once", maxBodyBytes)
	}
	if err != nil {
		return b, failf(http.StatusBadRequest, "cannot read the request: %v", err)
	}
	return b, nil
}

// number parses a query parameter from 0 to most, and returns absent if it is missing.
func number(r *http.Request, name string, absent, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, failf(http.StatusBadRequest, "%s is %q, and must be a whole number from 0 to %d", name, text, most)
	}
	return n, nil
}

// page is part of a list.
type page[Row any] struct {
	Rows  []Row `json:"rows"`
	Page  int   `json:"page"` // from 0
	Size  int   `json:"size"`
	Total int   `json:"total"`
}

// pageOf returns the page that the request asks for. A page past the end gives the last one, since lists can shrink.
func pageOf[Row any](r *http.Request, rows []Row) (page[Row], error) {
	asked, err := number(r, "page", 0, math.MaxInt32)
	n := min(int(asked), max(len(rows)-1, 0)/pageSize)
	return page[Row]{append([]Row{}, rows[n*pageSize:min((n+1)*pageSize, len(rows))]...), n, pageSize, len(rows)}, err
}

// worstFirst orders figures from the largest down. Unknown comes before them all, since it may hide the worst.
func worstFirst(a, b int64) int {
	if a == Unknown || b == Unknown {
		return cmp.Compare(a, b)
	}
	return cmp.Compare(b, a)
}

// reverseIfAsked turns a sorted list round, as a second click on a column's title does.
func reverseIfAsked[Row any](r *http.Request, rows []Row) {
	if r.URL.Query().Get("reverse") != "" {
		slices.Reverse(rows)
	}
}

// searchFilter returns a test of names against the request's search text.
func searchFilter(r *http.Request) func(name string) bool {
	text := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("q")))
	return func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
}
