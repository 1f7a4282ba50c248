// Package webapi is what the calls of the console's API share: errors with an HTTP status, parameters, and pages of lists.
// It knows nothing of a cluster.
package webapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"millrace/broker/lag"
)

const (
	// MaxBodyBytes bounds a request's body.
	MaxBodyBytes = 2 << 20
	// PageSize is how many rows a page of a list has.
	PageSize = 50
)

// httpError is an error with its HTTP status.
type httpError struct {
	status  int
	message string
}

func (f *httpError) Error() string { return f.message }

// Failf returns an error that is answered with a status.
func Failf(status int, format string, args ...any) error {
	return &httpError{status, fmt.Sprintf(format, args...)}
}

// BadRequest gives an error the status 400.
func BadRequest(err error) error { return Failf(http.StatusBadRequest, "%v", err) }

// StatusOf returns 503 for an error that has no status of its own.
func StatusOf(err error) int {
	if f, ok := errors.AsType[*httpError](err); ok {
		return f.status
	}
	return http.StatusServiceUnavailable
}

// Done is the reply to a change that has nothing to tell.
type Done struct{}

// Body decodes a request's JSON, and refuses unknown fields.
func Body[Body any](r *http.Request) (b Body, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&b)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return b, Failf(http.StatusRequestEntityTooLarge, "the console takes at most %d bytes at once", MaxBodyBytes)
	}
	if err != nil {
		return b, Failf(http.StatusBadRequest, "cannot read the request: %v", err)
	}
	return b, nil
}

// Number parses a query parameter from 0 to most, and returns absent if it is missing.
func Number(r *http.Request, name string, absent, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, Failf(http.StatusBadRequest, "%s is %q, and must be a whole number from 0 to %d", name, text, most)
	}
	return n, nil
}

// List is part of a list.
type List[Row any] struct {
	Rows  []Row `json:"rows"`
	Page  int   `json:"page"` // from 0
	Size  int   `json:"size"`
	Total int   `json:"total"`
}

// PageOf returns the page that the request asks for. A page past the end gives the last one, since lists can shrink.
func PageOf[Row any](r *http.Request, rows []Row) (List[Row], error) {
	asked, err := Number(r, "page", 0, math.MaxInt32)
	n := min(int(asked), max(len(rows)-1, 0)/PageSize)
	return List[Row]{append([]Row{}, rows[n*PageSize:min((n+1)*PageSize, len(rows))]...), n, PageSize, len(rows)}, err
}

// WorstFirst orders figures from the largest down. Unknown comes before them all, since it may hide the worst.
func WorstFirst(a, b int64) int {
	if a == lag.Unknown || b == lag.Unknown {
		return cmp.Compare(a, b)
	}
	return cmp.Compare(b, a)
}

// ReverseIfAsked turns a sorted list round, as a second click on a column's title does.
func ReverseIfAsked[Row any](r *http.Request, rows []Row) {
	if r.URL.Query().Get("reverse") != "" {
		slices.Reverse(rows)
	}
}

// SearchFilter returns a test of names against the request's search text.
func SearchFilter(r *http.Request) func(name string) bool {
	text := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("q")))
	return func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
}
