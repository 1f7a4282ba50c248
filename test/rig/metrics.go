package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Metric is the largest sample at a Millrace node's /metrics whose name and labels begin with prefix.
func (b *Broker) Metric(ctx context.Context, prefix string) (float64, error) {
	s, scheme := b.options.Security, "http://"
	if s.hasTLS() && (s.hasSASL() || s.MutualTLS) {
		scheme = "https://"
	}
	config, err := s.TLS(Admin)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+b.HTTPAddr+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	request.SetBasicAuth(Admin, Password(Admin))
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, err
	}
	var samples []float64
	for line := range strings.SplitSeq(string(text), "\n") {
		if value, err := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64); err == nil && strings.HasPrefix(line, prefix) {
			samples = append(samples, value)
		}
	}
	if len(samples) == 0 {
		return 0, fmt.Errorf("node %d has no metric %s", b.ID, prefix)
	}
	return slices.Max(samples), nil
}
