package console

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/broker/console/webapi"
)

const (
	// apiHeader must be on every call. No form or image can add it, and another site's script would need CORS.
	apiHeader = auth.ConsoleHeader
	// callTimeout is short enough to report the timeout before the server's write deadline.
	callTimeout = writeTimeout - 2*time.Second
)

// endpoint serves one call of the pages' API. A reply is JSON, and an error one line of text.
func endpoint[Reply any](s *server, serve func(context.Context, *http.Request) (Reply, error)) http.Handler {
	return s.protected(func(w http.ResponseWriter, r *http.Request) error {
		if r.Header.Get(apiHeader) == "" {
			return webapi.Failf(http.StatusForbidden, "the request lacks the header %s", apiHeader)
		}
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		r.Body = http.MaxBytesReader(w, r.Body, webapi.MaxBodyBytes)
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
		if has := s.modeFor(r); has != mode && has != config.ConsoleManage {
			return reply, webapi.Failf(http.StatusForbidden, "this node's console is in the mode %s; this needs http.console.mode=%s", has, mode)
		}
		return serve(ctx, r)
	})
}
