package cache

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

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
)

// Replayer is the argument with which the benchmark runs itself as the consumer that replays. If that shared
// a process with the tailing consumer, the delays that it caused there would count as the broker's.
const Replayer = "replayer"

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

func (s *suite) startReplayer(ctx context.Context, sub *harness.Subject) (replayer, error) {
	h := history{
		Addr: sub.Nodes[0].Addr, Topic: harness.TopicPrefix + "history", Dir: sub.Dir, Partitions: s.Partitions,
		RecordBytes: int(s.RecordBytes), BatchBytes: int(s.BatchBytes[0]),
		CacheBytes: int64(s.cacheBytes), FetchBytes: int32(s.FetchBytes), AtLeast: s.latencyTime,
	}
	self, err := os.Executable()
	if err != nil {
		return replayer{}, err
	}
	argument, _ := json.Marshal(h) // numbers and strings
	p, err := peer.Start(sub.Dir, Replayer, self, Replayer, string(argument))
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

// ServeReplays is the replayer's process. Its argument is a history as JSON.
func ServeReplays(ctx context.Context, argument string, commands io.Reader, answers io.Writer) error {
	var h history
	if err := json.Unmarshal([]byte(argument), &h); err != nil {
		return err
	}
	w, err := h.write(ctx)
	if err == nil {
		_, err = fmt.Fprintln(answers, "ok")
	}
	for lines := bufio.NewScanner(commands); err == nil && lines.Scan(); {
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
	shape := load.Shape{RecordBytes: h.RecordBytes, BatchBytes: h.BatchBytes, RequestBytes: harness.RequestBytes, Connections: 1}
	w, err := load.NewWriter(ctx, topic, shape)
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
