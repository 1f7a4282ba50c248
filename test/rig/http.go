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

// Get returns what a Millrace node's HTTP port serves at a path. It asks as Admin, and any status but 200 is an error.
func (b *Broker) Get(ctx context.Context, path string) ([]byte, error) {
	s, scheme := b.options.Security, "http://"
	if s.hasTLS() && (s.hasSASL() || s.MutualTLS) {
		scheme = "https://"
	}
	config, err := s.TLS(Admin)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+b.HTTPAddr+path, nil)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(Admin, Password(Admin))
	client := http.Client{Timeout: processTimeout, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s of node %d answers %s: %.200s", path, b.ID, reply.Status, body)
	}
	return body, err
}

// Metric is the largest sample at a Millrace node's /metrics whose name and labels begin with prefix.
func (b *Broker) Metric(ctx context.Context, prefix string) (float64, error) {
	text, err := b.Get(ctx, "/metrics")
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
