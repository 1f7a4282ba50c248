package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
)

// replayerName is the one under which the benchmark runs itself as the consumer that replays. In the
// tailing consumer's process, its delays there would count as the broker's.
const replayerName = "replayer"

// history is a topic that a replayer writes once, and then reads from the start for each line of its input.
type history struct {
	Addr, Topic, Dir        string
	Partitions              int
	RecordBytes, BatchBytes int
	CacheBytes              int64
	FetchBytes              int32
	AtLeast                 time.Duration
}

// replayer is the benchmark's end of that process.
type replayer struct{ *peer.Process }

func startReplayer(ctx context.Context, o *options, s *subject) (replayer, error) {
	h := history{
		Addr: s.Nodes[0].Addr, Topic: topicPrefix + "history", Dir: s.dir, Partitions: o.partitions,
		RecordBytes: int(o.recordBytes), BatchBytes: int(o.batchBytes[0]),
		CacheBytes: int64(o.cache.bytes), FetchBytes: int32(o.fetchBytes), AtLeast: o.latencyDuration,
	}
	self, err := os.Executable()
	if err != nil {
		return replayer{}, err
	}
	argument, _ := json.Marshal(h) // numbers and strings
	p, err := peer.Start(s.dir, replayerName, self, replayerName, string(argument))
	if err != nil {
		return replayer{}, err
	}
	if _, err = p.Answer(ctx); err != nil {
		p.Close()
		return replayer{}, err
	}
	return replayer{p}, nil
}

// replay returns the throughput in MB/s.
func (r replayer) replay(ctx context.Context) (float64, error) {
	answer, err := r.Ask(ctx, "replay")
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(answer, 64)
}

func serveReplays(ctx context.Context, argument string, orders io.Reader, answers io.Writer) error {
	var h history
	if err := json.Unmarshal([]byte(argument), &h); err != nil {
		return err
	}
	w, err := h.write(ctx)
	if err == nil {
		_, err = fmt.Fprintln(answers, "ok")
	}
	for lines := bufio.NewScanner(orders); err == nil && lines.Scan(); {
		var throughput float64
		if throughput, err = h.replay(ctx, w); err == nil {
			_, err = fmt.Fprintln(answers, "ok", throughput)
		}
	}
	return err
}

// write flushes as it goes, since version 1 of cgroups does not hold back a writer of dirty pages.
func (h history) write(ctx context.Context) (*load.Writer, error) {
	topic := &load.Topic{Addr: h.Addr, Name: h.Topic, Partitions: h.Partitions, Replicas: 1}
	if err := topic.Create(ctx); err != nil {
		return nil, err
	}
	w, err := load.NewWriter(ctx, topic, load.Shape{RecordBytes: h.RecordBytes, BatchBytes: h.BatchBytes, RequestBytes: requestBytes, Connections: 1})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for i := 0; i < 4*historyFactor && err == nil; i++ {
		_, err = w.Flood(ctx, h.CacheBytes/4)
		err = errors.Join(err, host.Flush(h.Dir))
	}
	return w, err
}

func (h history) replay(ctx context.Context, w *load.Writer) (float64, error) {
	r, err := load.NewReader(ctx, w, h.FetchBytes)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	var bytes int64
	start := time.Now()
	for bytes == 0 || time.Since(start) < h.AtLeast {
		result, err := r.Replay(ctx, 1)
		if err != nil {
			return 0, err
		}
		bytes += result.Bytes
	}
	return float64(bytes) / 1e6 / time.Since(start).Seconds(), nil
}
