package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/config"
)

const (
	// greetingTimeout bounds the first exchange with each address, so that a wrong one fails soon.
	greetingTimeout = 3 * time.Second
	// retryTimeout outlasts a change of leader or a quick restart.
	retryTimeout = 5 * time.Second
	// adminTimeout leaves time to create thousands of partitions on a slow disk.
	adminTimeout = time.Minute
)

func brokersFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "brokers", Aliases: []string{"b"}, Value: "localhost:9092",
		DefaultText: "those in --command-config, $" + config.BrokersVariable + ", or localhost:9092",
		Usage:       "connect to `HOST:PORT`, or to any of several with commas between",
	}
}

// A client is a connection to a cluster that is known to have answered.
type client struct {
	*kgo.Client
	admin *kadm.Client
}

// connect fails within seconds where the library would keep retrying, and says which address is at fault.
func connect(c *cli.Context, options ...kgo.Opt) (*client, error) {
	r, err := routeOf(c)
	if err != nil {
		return nil, err
	}
	inner, err := kgo.NewClient(slices.Concat(r.options(), []kgo.Opt{
		kgo.ClientID("millrace"),
		kgo.RetryTimeout(retryTimeout),
		kgo.MetadataMinAge(100 * time.Millisecond), // the default would stall a new topic for seconds
		kgo.DisableClientMetrics(),
	}, options)...)
	if err != nil {
		return nil, usagef("--brokers: %w; write HOST:PORT", err)
	}
	cl := &client{Client: inner, admin: kadm.NewClient(inner)}
	cl.admin.SetTimeoutMillis(int32(adminTimeout.Milliseconds()))
	if err := cl.greet(c.Context, r); err != nil {
		cl.Close()
		return nil, err
	}
	return cl, nil
}

func parseSeeds(list string) ([]string, error) {
	var seeds []string
	for seed := range strings.SplitSeq(list, ",") {
		// Bootstrap lists copied from Kafka's settings often name the protocol.
		seed = strings.TrimSpace(seed)
		if name, address, named := strings.Cut(seed, "://"); named {
			if _, err := config.ParseProtocol(name); err == nil {
				seed = address
			}
		}
		if seed == "" || strings.Contains(seed, "/") {
			return nil, usagef("--brokers is %q; write HOST:PORT, with commas between several", list)
		}
		seeds = append(seeds, seed)
	}
	return seeds, nil
}

// greet checks that a seed answers, and that at least one of the addresses it hands out does too.
func (cl *client) greet(ctx context.Context, r route) error {
	cluster, err := askAny(ctx, cl.SeedBrokers())
	if err != nil {
		return cmp.Or(r.explain(err), unreachablef("no Kafka broker answers at %s (%w); start one with 'millrace serve', or name another with --brokers%s",
			strings.Join(r.seeds, ","), briefly(err), r.hint(err)))
	}
	var brokers []*kgo.Broker
	var addresses []string
	for _, b := range cluster.Brokers {
		brokers = append(brokers, cl.Broker(int(b.NodeID)))
		addresses = append(addresses, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	if _, err := askAny(ctx, brokers); err != nil {
		return unreachablef("the broker sends clients to %s, where nothing answers (%w); "+
			"restart it with --advertise set to an address that this machine can reach", strings.Join(addresses, ","), briefly(err))
	}
	return nil
}

// askAny asks all brokers at once for the cluster's members, and returns the first answer.
func askAny(ctx context.Context, brokers []*kgo.Broker) (*kmsg.MetadataResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	type answer struct {
		cluster *kmsg.MetadataResponse
		err     error
	}
	answers := make(chan answer, len(brokers))
	for _, b := range brokers {
		go func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
			cluster, err := request.RequestWith(ctx, b)
			answers <- answer{cluster, err}
		}()
	}
	var err error
	for range brokers {
		a := <-answers
		if a.err == nil {
			return a.cluster, nil
		}
		if err == nil || !unreachable(a.err) { // a broker that refuses says more than one that is down
			err = a.err
		}
	}
	return nil, err
}

func unreachable(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial" || errors.Is(err, context.DeadlineExceeded)
}

// briefly drops the layers of a network error that repeat the address.
func briefly(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("timed out")
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err
	}
	return err
}

// A missingTopicError names a topic that the cluster does not have.
type missingTopicError string

func (e missingTopicError) Error() string {
	return fmt.Sprintf("topic %q does not exist; 'millrace topic list' shows those that do, and 'millrace topic create' makes one", string(e))
}

// refusal words a broker's error about a topic. The broker's own message, if any, says the most.
func refusal(topic string, err error, message string) error {
	code, ok := errors.AsType[*kerr.Error](err)
	switch {
	case !ok:
		return err
	case code == kerr.UnknownTopicOrPartition || code == kerr.UnknownTopicID:
		return missingTopicError(topic)
	case message != "" && message != code.Error():
		return wordedError{fmt.Sprintf("%s (%s)", message, code.Message), code}
	case code == kerr.InvalidTopicException:
		return fmt.Errorf("%q is not a legal topic name; use up to 249 letters, digits, dots, underscores and hyphens (%s)", topic, code.Message)
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}

// topic looks a topic up, which creates it only if the client has kgo.AllowAutoTopicCreation.
func (cl *client) topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	topics, err := cl.admin.ListTopics(ctx, name)
	if err != nil {
		return kadm.TopicDetail{}, fmt.Errorf("look up topic %q: %w", name, err)
	}
	return topics[name], refusal(name, topics[name].Err, "")
}

// withTopic runs a command whose one argument is a topic that must exist.
func withTopic(c *cli.Context, action func(*client, kadm.TopicDetail) error, options ...kgo.Opt) error {
	name, err := topicArgument(c)
	if err != nil {
		return err
	}
	cl, err := connect(c, options...)
	if err != nil {
		return err
	}
	defer cl.Close()
	topic, err := cl.topic(c.Context, name)
	if err != nil {
		return err
	}
	return action(cl, topic)
}
