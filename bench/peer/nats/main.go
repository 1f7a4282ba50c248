// Nats loads NATS JetStream through its own client, as a driver of package peer. It is a module of
// its own so that Millrace does not depend on NATS. A partition is a stream with file storage.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const timeout = time.Minute

type driver struct {
	addr      string
	topics    int
	streams   []string // each is also its own subject
	consumers []jetstream.Consumer
	producers []jetstream.JetStream
	value     []byte
	inFlight  int
}

func main() {
	d := driver{addr: os.Args[1]}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if answer, err := d.obey(strings.Split(input.Text(), "\t")); err != nil {
			fmt.Println("error", err)
		} else {
			fmt.Println("ok", answer)
		}
	}
}

func (d *driver) obey(words []string) (answer string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	n := make([]int, len(words)-1)
	for i := range n {
		if n[i], err = strconv.Atoi(words[i+1]); err != nil {
			return "", err
		}
	}
	var records int
	switch {
	case words[0] == "open" && len(n) == 5 && n[3] == 1:
		err = d.open(ctx, n[0], n[1], n[2], n[4])
	case words[0] == "flood" && len(n) == 1:
		records, err = d.flood(ctx, time.Duration(n[0])*time.Millisecond)
	case words[0] == "read" && len(n) == 1:
		records, err = d.read(ctx)
	case words[0] == "tail" && len(n) == 2:
		return d.tail(ctx, n[0], time.Duration(n[1])*time.Millisecond)
	default:
		err = fmt.Errorf("unknown command %q", words)
	}
	return strconv.Itoa(records), err
}

// connect waits for a server that is still starting.
func (d *driver) connect(ctx context.Context) (jetstream.JetStream, error) {
	for {
		conn, err := nats.Connect(d.addr)
		if err == nil {
			return jetstream.New(conn)
		}
		if ctx.Err() != nil {
			return nil, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (d *driver) open(ctx context.Context, partitions, connections, recordBytes, inFlight int) error {
	for _, name := range d.streams {
		if err := d.producers[0].DeleteStream(ctx, name); err != nil {
			return err
		}
	}
	*d = driver{addr: d.addr, topics: d.topics + 1, value: make([]byte, recordBytes), inFlight: inFlight}
	_, _ = rand.Read(d.value) // never fails
	var readers []jetstream.JetStream
	for range connections {
		producer, err := d.connect(ctx)
		if err != nil {
			return err
		}
		reader, err := d.connect(ctx)
		if err != nil {
			return err
		}
		d.producers, readers = append(d.producers, producer), append(readers, reader)
	}
	for i := range partitions {
		name := fmt.Sprintf("bench%d-%d", d.topics, i)
		stream, err := readers[i%connections].CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage})
		if err != nil {
			return err
		}
		// A Kafka consumer acknowledges nothing either, and the broker keeps no state for it on disk.
		consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: "reader", AckPolicy: jetstream.AckNonePolicy,
			MemoryStorage: true,
		})
		if err != nil {
			return err
		}
		d.streams, d.consumers = append(d.streams, name), append(d.consumers, consumer)
	}
	return nil
}

// publish has each producer send what next gives it, until that is nil, and counts the acknowledgements.
func (d *driver) publish(ctx context.Context, next func(producer, sent int) []byte) (total int, err error) {
	counts := make([]int, len(d.producers))
	var group errgroup.Group
	for i, producer := range d.producers {
		group.Go(func() error {
			var window []jetstream.PubAckFuture
			for more := true; more || len(window) > 0; {
				if sent := counts[i] + len(window); more && len(window) < d.inFlight {
					value := next(i, sent)
					if value == nil {
						more = false
						continue
					}
					ack, err := producer.PublishAsync(d.streams[(i+sent)%len(d.streams)], value)
					if err != nil {
						return err
					}
					window = append(window, ack)
					continue
				}
				select {
				case <-window[0].Ok():
					window, counts[i] = window[1:], counts[i]+1
				case err := <-window[0].Err():
					return err
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		})
	}
	err = group.Wait()
	for _, n := range counts {
		total += n
	}
	return total, err
}

func (d *driver) flood(ctx context.Context, duration time.Duration) (int, error) {
	until := time.Now().Add(duration)
	return d.publish(ctx, func(_, sent int) []byte {
		if sent > 0 && time.Now().After(until) {
			return nil
		}
		return d.value
	})
}

// read counts the intact records that have not been read before.
func (d *driver) read(ctx context.Context) (records int, err error) {
	for _, consumer := range d.consumers {
		info, err := consumer.Info(ctx)
		if err != nil {
			return 0, err
		}
		for left := int(info.NumPending); left > 0; {
			batch, err := consumer.Fetch(min(left, 10_000))
			if err != nil {
				return 0, err
			}
			for message := range batch.Messages() {
				left--
				if bytes.Equal(message.Data(), d.value) {
					records++
				}
			}
			if err := errors.Join(batch.Error(), ctx.Err()); err != nil {
				return 0, err
			}
		}
	}
	return records, nil
}

// tail answers with the count of records, and their p50, p99 and p99.9 in nanoseconds. Each carries
// the time at which it was due.
func (d *driver) tail(ctx context.Context, perSecond int, duration time.Duration) (string, error) {
	gap, start := time.Second/time.Duration(perSecond), time.Now().Add(20*time.Millisecond)
	total := max(1, int(duration/gap))
	arrivals := make(chan time.Duration, total)
	for _, consumer := range d.consumers {
		consuming, err := consumer.Consume(func(message jetstream.Msg) {
			arrivals <- time.Since(start) - time.Duration(binary.BigEndian.Uint64(message.Data()))
		})
		if err != nil {
			return "", err
		}
		defer consuming.Stop()
	}
	timers := make([]timer, len(d.producers))
	for i := range timers {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK)
		if err != nil {
			return "", err
		}
		timers[i] = timer{fd, os.NewFile(uintptr(fd), "timer")}
		defer func() { _ = timers[i].file.Close() }()
	}
	sent, err := d.publish(ctx, func(producer, sent int) []byte {
		n := sent*len(d.producers) + producer
		due := time.Duration(n) * gap
		if n >= total || timers[producer].sleepUntil(start.Add(due)) != nil {
			return nil
		}
		value := slices.Clone(d.value)
		binary.BigEndian.PutUint64(value, uint64(due))
		return value
	})
	if err != nil || sent != total {
		return "", errors.Join(err, fmt.Errorf("sent %d of %d records", sent, total))
	}
	latencies := make([]time.Duration, total)
	for i := range latencies {
		select {
		case latencies[i] = <-arrivals:
		case <-ctx.Done():
			return "", fmt.Errorf("%d of %d records arrived", i, total)
		}
	}
	slices.Sort(latencies)
	at := func(perMille int) time.Duration { return latencies[(total*perMille+999)/1000-1] }
	return fmt.Sprintf("%d %d %d %d", total, at(500), at(990), at(999)), nil
}

// timer is as precise as the one that paces the other brokers' load, where time.Sleep would add a millisecond.
type timer struct {
	fd   int
	file *os.File
}

func (t timer) sleepUntil(due time.Time) error {
	wait := time.Until(due)
	if wait <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil); err != nil {
		return err
	}
	_, err := t.file.Read(make([]byte, 8))
	return err
}
