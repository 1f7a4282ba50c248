package console

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strings"
	"time"

	"millrace/broker/acl"
	"millrace/broker/console/webapi"
)

const maxProfileSeconds = 3600

// profile stands in for net/http/pprof, whose mere import would publish the profiles on the default
// mux of any program that embeds a broker.
func (s *server) profile(w http.ResponseWriter, r *http.Request) error {
	// A profile is fetched without apiHeader, and over plain HTTP a browser hides who made it ask.
	if strings.HasPrefix(r.UserAgent(), "Mozilla/") && r.Header.Get("Sec-Fetch-Site") == "" {
		return webapi.Failf(http.StatusForbidden, "a browser's request may come from another site; "+
			"use go tool pprof or curl, or browse by https or localhost")
	}
	if err := s.NeedOnCluster(r.Context(), acl.Alter); err != nil {
		return err
	}
	switch name := r.PathValue("name"); name {
	case "":
		_, _ = fmt.Fprint(w, "profile?seconds=30\ntrace?seconds=1\n")
		for _, p := range pprof.Profiles() {
			_, _ = fmt.Fprintln(w, p.Name())
		}
		return nil
	case "profile":
		return recordProfile(w, r, 30, pprof.StartCPUProfile, pprof.StopCPUProfile)
	case "trace":
		return recordProfile(w, r, 1, trace.Start, trace.Stop)
	default:
		p := pprof.Lookup(name)
		if p == nil {
			return webapi.Failf(http.StatusNotFound, "there is no profile %q", name)
		}
		if r.URL.Query().Has("seconds") {
			return webapi.Failf(http.StatusBadRequest, "only profile and trace take seconds; compare two of %q with go tool pprof -diff_base",
				name)
		}
		debug, err := webapi.Number(r, "debug", 0, 2)
		if err != nil {
			return err
		}
		if r.URL.Query().Has("gc") {
			runtime.GC()
		}
		_ = p.WriteTo(w, int(debug)) // the client has gone
		return nil
	}
}

func recordProfile(w http.ResponseWriter, r *http.Request, usual int64, start func(io.Writer) error, stop func()) error {
	seconds, err := webapi.Number(r, "seconds", usual, maxProfileSeconds)
	if err != nil {
		return err
	}
	span := time.Duration(seconds) * time.Second
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(span + writeTimeout)) // a writer that cannot has no deadline
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := start(w); err != nil {
		return webapi.Failf(http.StatusConflict, "%v", err)
	}
	defer stop()
	select {
	case <-time.After(span):
	case <-r.Context().Done():
	}
	return nil
}
