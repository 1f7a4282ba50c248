package tiered

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/internal/objstore"
	"millrace/test/rig/s3server"
)

const (
	downloadRate report.Measure = "Plain download, MB/s"
	relayShare   report.Measure = "Bare relay, as a share of the download"
	replayRate   report.Measure = "Cold replay, MB/s"
	replayShare  report.Measure = "Cold replay, as a share of the download"
	replayCPU    report.Measure = "Cold replay, broker CPU s/GB"

	addedLatency = 30 * time.Millisecond
)

// allRemote has even the active segment uploaded and deleted.
func allRemote(segmentBytes int) map[string]string {
	return map[string]string{"remote.storage.enable": "true", "local.retention.ms": "500", "segment.bytes": strconv.Itoa(segmentBytes)}
}

func (s *suite) compareReplay(ctx context.Context, id string) error {
	endpoint, title := s.server, fmt.Sprintf("%v in %d partitions, none of it local", s.RunBytes, s.Partitions)
	if id == "replay-30ms" {
		proxy := s.server.StartProxy()
		defer proxy.Close()
		proxy.Handle(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(addedLatency)
			proxy.Forward(w, r)
		})
		endpoint, title = &proxy.Server, title+", through a proxy that adds 30 ms to each request"
	}
	return s.withCluster(1, endpoint, nil, func(sub *harness.Subject) error {
		return sub.WithWriter(ctx, s.Partitions, allRemote(segmentBytes), s.shape(s.Partitions), func(w *load.Writer) error {
			if _, err := w.Flood(ctx, int64(s.RunBytes)); err != nil {
				return err
			}
			if _, err := awaitLocal(ctx, sub.Node(1), w.Topic(), 0); err != nil {
				return err
			}
			if err := s.verify(ctx, w); err != nil { // which also warms the server
				return err
			}
			return s.measure(ctx, id, title, func() (report.Figures, error) { return s.replay(ctx, sub, w, endpoint) })
		})
	})
}

// replay restarts the node, which empties its caches.
func (s *suite) replay(ctx context.Context, sub *harness.Subject, w *load.Writer, endpoint *s3server.Server) (report.Figures, error) {
	if err := errors.Join(sub.Node(1).Stop(), sub.Node(1).Run(), w.Topic().AwaitServing(ctx)); err != nil {
		return nil, err
	}
	store, err := endpoint.Open(s.prefix)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	segments, err := segmentsByPartition(ctx, store)
	if err != nil {
		return nil, err
	}
	plain, err := sub.Meter(ctx, func() (load.Result, error) { return download(ctx, store, segments, drop) })
	if err != nil {
		return nil, err
	}
	if plain.Bytes < w.Bytes() {
		return nil, fmt.Errorf("downloaded %d bytes of %d", plain.Bytes, w.Bytes())
	}
	bare, err := sub.Meter(ctx, func() (load.Result, error) { return download(ctx, store, segments, relay) })
	if err != nil {
		return nil, err
	}
	r, err := s.coldReader(ctx, w)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cold, err := sub.Meter(ctx, func() (load.Result, error) { return r.Replay(ctx, 1) })
	f := report.Figures{downloadRate: float64(plain.Bytes) / 1e6 / plain.Elapsed.Seconds()}
	f[relayShare] = plain.Elapsed.Seconds() / bare.Elapsed.Seconds()
	cold.Record(f, replayRate, replayCPU, report.Unreported)
	f[replayShare] = f[replayRate] / f[downloadRate]
	return f, err
}

func segmentsByPartition(ctx context.Context, store objstore.Store) (map[string][]string, error) {
	segments := map[string][]string{}
	for name, err := range store.List(ctx, "") {
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(name, ".segment") {
			segments[path.Dir(name)] = append(segments[path.Dir(name)], name)
		}
	}
	return segments, nil
}

// download gets whole objects, over one connection for each partition as the consumers have.
func download(ctx context.Context, store objstore.Store, segments map[string][]string, take func(io.Reader) (int64, error),
) (load.Result, error) {
	var bytes atomic.Int64
	var group errgroup.Group
	for _, names := range segments {
		group.Go(func() error {
			for _, name := range names {
				body, err := store.Get(ctx, name, 0, objstore.Whole)
				if err != nil {
					return err
				}
				n, err := take(body)
				_ = body.Close() // it has been read
				if err != nil {
					return err
				}
				bytes.Add(n)
			}
			return nil
		})
	}
	err := group.Wait()
	return load.Result{Bytes: bytes.Load()}, err
}

func drop(body io.Reader) (int64, error) { return discard(body), nil }

// relay does the least that any broker must: it takes a checksum, and sends the bytes over a socket to a reader that drops them.
func relay(body io.Reader) (int64, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer func() { _ = listener.Close() }()
	sender, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	receiver, err := listener.Accept()
	if err != nil {
		return 0, errors.Join(err, sender.Close())
	}
	received := make(chan int64)
	go func() { received <- discard(struct{ io.Reader }{receiver}) }()
	_, err = io.CopyBuffer(io.MultiWriter(crc32.New(objstore.Castagnoli), sender), body, make([]byte, 256<<10))
	err = errors.Join(err, sender.Close())
	return <-received, errors.Join(err, receiver.Close())
}
