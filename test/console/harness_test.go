package console

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"millrace/broker"
	"millrace/broker/config"
	"millrace/test/rig"
)

const waitTimeout = time.Minute

var must = rig.Must

func eventually(t testing.TB, check func() error) {
	t.Helper()
	rig.Eventually(t, "a check passes", check)
}

// cluster is a cluster with a Kafka client. Its methods fail the test.
type cluster struct {
	t      testing.TB
	ctx    context.Context
	nodes  []*broker.Broker // with ids from 1
	client *kgo.Client
	admin  *kadm.Client
}

// start takes settings as NAME=VALUE. In a value, {node} stands for the id of each node.
func start(t testing.TB, nodes int, settings []string, options ...kgo.Opt) *cluster {
	t.Helper()
	s := &cluster{t: t, ctx: t.Context(), nodes: make([]*broker.Broker, nodes)}
	peers, err := rig.FreeAddrs(nodes)
	must(t, err)
	for i := range peers {
		peers[i] = fmt.Sprintf("%d@%s", i+1, peers[i])
	}
	common := []string{
		"listeners=127.0.0.1:0", "http.listener=127.0.0.1:0", "offsets.topic.num.partitions=3", "group.initial.rebalance.delay.ms=0",
		"log.retention.ms=-1", // fill gives its records old timestamps
	}
	if nodes > 1 {
		common = append(common, "cluster.peers="+strings.Join(peers, ","))
	}
	var all errgroup.Group
	for i := range nodes {
		c := config.Default()
		c.NodeID, c.DataDir = int32(i+1), t.TempDir()
		for _, setting := range append(common, settings...) {
			name, value, _ := strings.Cut(setting, "=")
			must(t, c.Set(name, strings.ReplaceAll(value, "{node}", strconv.Itoa(i+1))))
		}
		all.Go(func() (err error) {
			s.nodes[i], err = broker.Start(broker.Options{Config: c, Logger: zerolog.Nop()})
			return err
		})
	}
	must(t, all.Wait())
	t.Cleanup(func() {
		for _, b := range s.nodes {
			all.Go(b.Close)
		}
		must(t, all.Wait())
	})
	for _, b := range s.nodes {
		eventually(t, b.Ready)
	}
	s.client = s.connect(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	s.admin = kadm.NewClient(s.client)
	s.admin.SetTimeoutMillis(int32(waitTimeout.Milliseconds()))
	return s
}

func (s *cluster) connect(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.nodes[0].Addr()), kgo.MetadataMinAge(10*time.Millisecond))...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

func (s *cluster) create(topic string, partitions int32, replicas int16) {
	s.t.Helper()
	_, err := s.admin.CreateTopic(s.ctx, partitions, replicas, nil, topic)
	must(s.t, err)
}

func (s *cluster) createIndexed(topic string, partitions int32, replicas int16) {
	s.t.Helper()
	eventually(s.t, func() error { // a new cluster takes a moment to reach the version that has the setting
		_, err := s.admin.CreateTopic(s.ctx, partitions, replicas, map[string]*string{"key.index": new("true")}, topic)
		return err
	})
}

func (s *cluster) write(records ...*kgo.Record) {
	s.t.Helper()
	must(s.t, s.client.ProduceSync(s.ctx, records...).FirstErr())
}

var epoch = time.Date(2025, time.March, 3, 12, 0, 0, 0, time.UTC)

// fill writes records a second apart, to each partition in turn. Record i has the key "key-i.".
func (s *cluster) fill(topic string, partitions, records int) {
	s.t.Helper()
	all := make([]*kgo.Record, records)
	for i := range all {
		all[i] = &kgo.Record{
			Topic: topic, Partition: int32(i % partitions), Timestamp: epoch.Add(time.Duration(i) * time.Second),
			Key: fmt.Appendf(nil, "key-%d.", i), Value: fmt.Appendf(nil, `{"order":%d,"item":"millstone","paid":true}`, i),
		}
	}
	s.write(all...)
}

// commit gives a group offsets in a topic's first partitions.
func (s *cluster) commit(group, topic string, at ...int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	for partition, offset := range at {
		offsets.AddOffset(topic, int32(partition), offset, -1)
	}
	eventually(s.t, func() error { return s.admin.CommitAllOffsets(s.ctx, group, offsets) })
}

// visitor makes HTTP requests to one node, as the console's pages do unless change says otherwise.
type visitor struct {
	t         testing.TB
	base      string
	change    func(*http.Request)
	transport http.RoundTripper // nil for the default
}

func (s *cluster) visit(node int) visitor {
	return visitor{t: s.t, base: "http://" + s.nodes[node-1].HTTPAddr(), change: func(*http.Request) {}}
}

func (v visitor) with(change func(*http.Request)) visitor {
	v.change = change
	return v
}

// call posts if there is a body.
func (v visitor) call(path, body string) (status int, text string) {
	v.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.base+path, strings.NewReader(body))
	must(v.t, err)
	request.Header.Set("Millrace-Console", "1")
	request.Close = true
	v.change(request)
	response, err := (&http.Client{Transport: v.transport}).Do(request)
	must(v.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(v.t, err)
	return response.StatusCode, string(data)
}

func (v visitor) expect(path, body string, status int, part string) {
	v.t.Helper()
	if got, text := v.call(path, body); got != status || !strings.Contains(text, part) {
		v.t.Errorf("%s %.80s: got %d %.300q, want %d with %q", path, body, got, text, status, part)
	}
}

// await waits for a reply that has all the given parts.
func (v visitor) await(path string, parts ...string) {
	v.t.Helper()
	eventually(v.t, func() error {
		status, text := v.call(path, "")
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%s lacks %s: %d %.2000s", path, part, status, text)
			}
		}
		return nil
	})
}

func get[Reply any](v visitor, path string) (reply Reply) {
	v.t.Helper()
	status, text := v.call(path, "")
	if status != http.StatusOK {
		v.t.Fatalf("%s: %d %s", path, status, text)
	}
	must(v.t, json.Unmarshal([]byte(text), &reply))
	return reply
}

// scrape gives the samples by their names and labels.
func (v visitor) scrape() map[string]float64 {
	v.t.Helper()
	status, text := v.call("/metrics", "")
	if status != http.StatusOK {
		v.t.Fatalf("/metrics: %d %s", status, text)
	}
	samples := map[string]float64{}
	for line := range strings.Lines(text) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			must(v.t, err)
			samples[line[:at]] = value
		}
	}
	return samples
}

func record(topic string, partition int32, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Value: []byte(value)}
}
