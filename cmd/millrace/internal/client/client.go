// Package client connects a command to a cluster. It works out the brokers, TLS and SASL from flags, files
// and the environment, and turns failures into errors that say what to do.
//
// A [Client] speaks Kafka's protocol, so commands that use only that also work against Kafka.
// An [Operator] sends Millrace's own admin requests, on the same port.
package client

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/config"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
)

const (
	// DialTimeout bounds the first exchange with each address, so that a wrong one fails soon.
	DialTimeout = 3 * time.Second
	// retryTimeout outlasts a change of leader or a quick restart.
	retryTimeout = 5 * time.Second
	// AdminTimeout leaves time to create thousands of partitions on a slow disk.
	AdminTimeout = time.Minute
)

// BrokersFlag declares --brokers. A command that has it also gets the flags that Prepare adds.
func BrokersFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "brokers", Aliases: []string{"b"}, Value: "localhost:9092",
		DefaultText: "those in --command-config, $" + config.BrokersVariable + ", or localhost:9092",
		Usage:       "connect to `HOST:PORT`, or to any in a comma-separated list",
	}
}

// A Client is a Kafka client for a cluster that has answered at least once.
type Client struct {
	*kgo.Client
	Admin *kadm.Client
}

// Connect opens a client for the cluster that the flags name. Where franz-go would keep retrying, it fails within
// seconds and says which address is at fault.
func Connect(c *cli.Context, options ...kgo.Opt) (*Client, error) {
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
		return nil, exit.Usagef("--brokers: %w; write HOST:PORT", err)
	}
	cl := &Client{Client: inner, Admin: kadm.NewClient(inner)}
	cl.Admin.SetTimeoutMillis(int32(AdminTimeout.Milliseconds()))
	if err := cl.checkReachable(c.Context, r); err != nil {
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
			return nil, exit.Usagef("--brokers is %q; write HOST:PORT, with commas between several", list)
		}
		seeds = append(seeds, seed)
	}
	return seeds, nil
}

// checkReachable checks that a seed broker answers, and then that at least one advertised address does.
func (cl *Client) checkReachable(ctx context.Context, r route) error {
	cluster, err := askAny(ctx, cl.SeedBrokers())
	if err != nil {
		return cmp.Or(r.explain(err), Unreachablef("no Kafka broker answers at %s (%w); "+
			"start one with 'millrace serve', or name another with --brokers%s",
			strings.Join(r.seeds, ","), Cause(err), r.hint(err)))
	}
	var brokers []*kgo.Broker
	var addresses []string
	for _, b := range cluster.Brokers {
		brokers = append(brokers, cl.Broker(int(b.NodeID)))
		addresses = append(addresses, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	if _, err := askAny(ctx, brokers); err != nil {
		return Unreachablef("the broker sends clients to %s, where nothing answers (%w); "+
			"restart it with --advertise set to an address that this machine can reach", strings.Join(addresses, ","), Cause(err))
	}
	return nil
}

// askAny asks all brokers at once for the cluster's members, and returns the first answer.
func askAny(ctx context.Context, brokers []*kgo.Broker) (*kmsg.MetadataResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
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
		if err == nil || !isUnreachable(a.err) { // a refusal explains more than a broker that is down
			err = a.err
		}
	}
	return nil, err
}

// Topic fetches a topic's metadata. That creates the topic only if the client has kgo.AllowAutoTopicCreation.
func (cl *Client) Topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	topics, err := cl.Admin.ListTopics(ctx, name)
	if err != nil {
		return kadm.TopicDetail{}, fmt.Errorf("look up topic %q: %w", name, err)
	}
	return topics[name], TopicError(name, topics[name].Err, "")
}

// With connects, runs action and closes the connection.
func With(c *cli.Context, action func(*Client) error, options ...kgo.Opt) error {
	cl, err := Connect(c, options...)
	if err != nil {
		return err
	}
	defer cl.Close()
	return action(cl)
}

// Action makes a command's action that runs with a connection.
func Action(action func(*cli.Context, *Client) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		return With(c, func(cl *Client) error { return action(c, cl) })
	}
}

// WithTopic is With for a command whose one argument is a topic, which must exist.
func WithTopic(c *cli.Context, action func(*Client, kadm.TopicDetail) error, options ...kgo.Opt) error {
	name, err := cmdline.TopicArgument(c)
	if err != nil {
		return err
	}
	return With(c, func(cl *Client) error {
		topic, err := cl.Topic(c.Context, name)
		if err != nil {
			return err
		}
		return action(cl, topic)
	}, options...)
}

// TopicSettings returns all of a topic's settings, including those at their defaults.
func (cl *Client) TopicSettings(ctx context.Context, topic string) ([]kadm.Config, error) {
	replies, err := cl.Admin.DescribeTopicConfigs(ctx, topic)
	reply, missing := replies.On(topic, nil)
	if err := cmp.Or(err, missing, reply.Err); err != nil {
		return nil, TopicError(topic, err, reply.ErrMessage)
	}
	return reply.Configs, nil
}

// SettingValues maps the names of settings to their values.
func SettingValues(settings []kadm.Config) map[string]string {
	values := map[string]string{}
	for _, s := range settings {
		values[s.Key] = s.MaybeValue()
	}
	return values
}
