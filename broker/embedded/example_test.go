package embedded_test

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/embedded"
)

// One broker on a free port, with data that goes when it is closed.
func Example() {
	ctx := context.Background()
	cluster, err := embedded.Start(ctx, embedded.Options{})
	if err != nil {
		panic(err)
	}
	defer cluster.Close()

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("greetings"))
	if err != nil {
		panic(err)
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr(); err != nil {
		panic(err)
	}
	for _, record := range client.PollFetches(ctx).Records() {
		fmt.Println(string(record.Value))
	}
	// Output: hello
}

// Three nodes, which replicate each partition.
func Example_cluster() {
	ctx := context.Background()
	cluster, err := embedded.Start(ctx, embedded.Options{Nodes: 3, Settings: map[string]string{"num.partitions": "6"}})
	if err != nil {
		panic(err)
	}
	defer cluster.Close()

	admin, err := kadm.NewOptClient(kgo.SeedBrokers(cluster.Addrs()...))
	if err != nil {
		panic(err)
	}
	defer admin.Close()
	topic, err := admin.CreateTopic(ctx, -1, -1, nil, "orders")
	if err != nil {
		panic(err)
	}
	fmt.Println(topic.NumPartitions, "partitions of", topic.ReplicationFactor, "replicas")
	// Output: 6 partitions of 3 replicas
}
