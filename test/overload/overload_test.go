//go:build overload

package overload

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/host"
	"millrace/test/rig"
)

var lifted = flag.Bool("lifted", false, "lift the limits on memory, under which the test must fail")

const (
	memoryCap       = 512 * mib
	idleConnections = 5000
	widePartitions  = 41
	// The crowd stays for shortest, and then until each kind of client has had its effect.
	shortest = 20 * time.Second
	longest  = 50 * time.Second
)

var must = rig.Must

func startCapped(t *testing.T) (*rig.Broker, host.Cgroup) {
	groups, err := host.OpenCgroups()
	var group host.Cgroup
	if err == nil {
		t.Cleanup(func() { must(t, groups.Close()) })
		group, err = groups.New()
	}
	if err != nil {
		t.Skipf("SKIPPED %s: cannot make a memory control group: %v", t.Name(), err)
	}
	must(t, group.Limit(memoryCap))
	options := rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Wrapper: group.Wrapper()}
	if *lifted {
		options.Settings = map[string]string{"queued.max.request.bytes": fmt.Sprint(1 << 40)}
	}
	b, err := rig.Start(options)
	must(t, err)
	t.Cleanup(b.Kill)
	return b, group
}

func connect(t *testing.T, b *rig.Broker) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ConsumerGroup("healthy"), kgo.ConsumeTopics("healthy"), kgo.DisableAutoCommit())
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// roundTrip writes a record, reads it back and commits its offset.
func roundTrip(ctx context.Context, client *kgo.Client, value []byte) error {
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "healthy", Value: value}).FirstErr(); err != nil {
		return err
	}
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		if records := fetches.Records(); len(records) == 1 && bytes.Equal(records[0].Value, value) {
			return client.CommitRecords(ctx, records...)
		} else if len(records) > 0 {
			return fmt.Errorf("read %d records, and not just the one written", len(records))
		}
	}
}

func TestHealthyClientIsServedUnderAMemoryCap(t *testing.T) {
	b, group := startCapped(t)
	kinds, setup := crowd(), connect(t, b)
	for topic, partitions := range map[string]int32{"healthy": 1, "wide": widePartitions} {
		_, err := kadm.NewClient(setup).CreateTopic(t.Context(), partitions, 1, nil, topic)
		must(t, err)
	}
	for p := range int32(widePartitions) { // small enough that fetches copy them
		must(t, setup.ProduceSync(t.Context(), &kgo.Record{Topic: "wide", Partition: p, Value: make([]byte, 25<<10)}).FirstErr())
	}
	setup.Close()

	idle, hello := make([]net.Conn, idleConnections), frameOf(&kmsg.ApiVersionsRequest{})
	greetAll := func() {
		for _, socket := range idle {
			_, _ = socket.Write(hello) // the read fails too
		}
		for _, socket := range idle {
			_, err := receive(socket)
			must(t, err)
		}
	}
	for i := range idle {
		var err error
		idle[i], err = net.Dial("tcp", b.Addr)
		must(t, err)
		t.Cleanup(func() { _ = idle[i].Close() })
	}
	greetAll()

	ctx, cancel := context.WithTimeout(t.Context(), longest)
	var running sync.WaitGroup
	var peak int64
	stop := func() { cancel(); running.Wait() }
	defer func() {
		stop()
		t.Logf("peak memory beside the page cache: %d MiB of %d", peak/mib, memoryCap/mib)
	}()
	running.Go(func() {
		for poll := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-poll {
			resident, err := group.Resident()
			peak = max(peak, resident)
			if err != nil {
				t.Error(err)
				cancel()
			} else if !b.Running() {
				t.Errorf("the broker has died: %v", b.Wait())
				cancel()
			}
		}
	})
	for _, k := range kinds {
		for range k.clients {
			running.Go(func() { k.run(ctx, b.Addr) })
		}
	}

	healthy, sizes, took := connect(t, b), []int{100, 16 << 10, 500 << 10}, map[int][]time.Duration{}
	unheard := func(k *kind) bool { return k.done.Load() == 0 }
	for i, began := 0, time.Now(); time.Since(began) < shortest || slices.ContainsFunc(kinds, unheard); i++ {
		size, sent := sizes[min(i%20/9, 2)], time.Now()
		if err := roundTrip(ctx, healthy, fmt.Appendf(make([]byte, size), "%d", i)); err != nil {
			t.Errorf("round trip %d: %v", i, err)
			break
		}
		took[size] = append(took[size], time.Since(sent))
	}
	for _, k := range kinds {
		t.Logf("%d clients that %s: %d times", k.clients, k.name, k.done.Load())
	}
	stop()
	if t.Failed() {
		output := b.Output()
		t.Fatal(output[max(0, len(output)-1000):])
	}
	for _, size := range sizes {
		times := slices.Sorted(slices.Values(took[size]))
		if len(times) == 0 {
			t.Fatalf("no record of %d bytes went through", size)
		}
		t.Logf("%d round trips of %d bytes: median %v, slowest %v", len(times), size, times[len(times)/2], times[len(times)-1])
	}
	greetAll()
	healthy.Close()
	must(t, b.Stop())
}
