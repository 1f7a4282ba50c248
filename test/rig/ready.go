package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const probeTimeout = 5 * time.Second

// AwaitReady waits until a launched broker serves. It fails if the process exits.
func (b *Broker) AwaitReady() error { return b.awaitReady([]*Broker{b}) }

// awaitReady fails as soon as any of the nodes exits, since b may be waiting for that one.
func (b *Broker) awaitReady(nodes []*Broker) error {
	for start := time.Now(); !b.ready(nodes); time.Sleep(20 * time.Millisecond) {
		for _, other := range nodes {
			if !other.Running() {
				return other.notStarted(errors.Join(errors.New("it is not running"), other.exitErr))
			}
		}
		if time.Since(start) > processTimeout {
			return b.notStarted(errors.New("timed out"))
		}
	}
	return nil
}

func (b *Broker) notStarted(err error) error {
	return fmt.Errorf("%s node %d did not start: %w\n%s", b.options.Kind, b.ID, err, b.Output())
}

func (b *Broker) ready(nodes []*Broker) bool {
	if b.options.Kind != Kafka && b.membership.clustered() {
		return b.passesProbe()
	}
	return b.serves(nodes)
}

func (b *Broker) passesProbe() bool {
	client := http.Client{Timeout: probeTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + b.HTTPAddr + "/readyz")
	return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
}

// serves reports whether the broker lists the nodes, and a leader for every partition.
func (b *Broker) serves(nodes []*Broker) bool {
	options, err := b.options.Security.ClientOptions(Admin, "PLAIN")
	if err != nil {
		return false
	}
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.Addr), kgo.RequestRetries(0))...)
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	reply, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil || len(reply.Brokers) == 0 {
		return false
	}
	for _, other := range nodes {
		listed := slices.ContainsFunc(reply.Brokers, func(m kmsg.MetadataResponseBroker) bool { return int(m.NodeID) == other.ID })
		if !listed && b.membership.clustered() { // settings may give a broker outside a cluster any id
			return false
		}
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.Leader < 0 && (len(p.OfflineReplicas) == 0 || b.options.Kind == Kafka) {
				return false
			}
		}
	}
	return true
}
