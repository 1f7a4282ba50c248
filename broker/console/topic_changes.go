package console

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
	"millrace/broker/metadata"
	"millrace/broker/registry"
)

// newTopic takes the broker's default for a number that is left out.
type newTopic struct {
	Name       string            `json:"name"`
	Partitions *int32            `json:"partitions"`
	Replicas   *int16            `json:"replicas"`
	Settings   map[string]string `json:"settings"`
}

type createdReply struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
}

func (s *server) createTopic(ctx context.Context, r *http.Request) (reply createdReply, err error) {
	asked, err := webapi.Body[newTopic](r)
	if err == nil {
		err = client.CheckTopicName(asked.Name)
	}
	if err != nil {
		return reply, err
	}
	if metadata.IsInternal(asked.Name) {
		return reply, webapi.Failf(http.StatusBadRequest, "%s is internal: brokers create it themselves, with the settings that it needs",
			client.TopicSubject(asked.Name))
	}
	if err := s.checkMinInSync(ctx, asked); err != nil {
		return reply, err
	}
	created, err := s.askToCreate(ctx, asked, false)
	return createdReply{created.Topic, created.NumPartitions}, err
}

// checkMinInSync refuses a min.insync.replicas that the topic could never meet. CreateTopics accepts one, as Kafka's does.
func (s *server) checkMinInSync(ctx context.Context, asked newTopic) error {
	minimum, _ := strconv.Atoi(strings.TrimSpace(asked.Settings["min.insync.replicas"])) // CreateTopics refuses what is no number
	if minimum <= 1 {
		return nil
	}
	planned, err := s.askToCreate(ctx, asked, true)
	if err != nil {
		return err
	}
	replicas := planned.ReplicationFactor // Unknown to a user who may not describe the topic's settings
	if asked.Replicas != nil {
		replicas = max(replicas, *asked.Replicas)
	}
	if replicas == stats.Unknown {
		return webapi.Failf(http.StatusBadRequest, "give the number of replicas, so that min.insync.replicas can be checked against it")
	}
	return checkReachable(minimum, int(replicas))
}

func checkReachable(minInSync, replicas int) error {
	if minInSync > replicas {
		return webapi.Failf(http.StatusBadRequest, "min.insync.replicas=%d is above the replication factor of %d, and would count as %[2]d",
			minInSync, replicas)
	}
	return nil
}

func (s *server) askToCreate(ctx context.Context, asked newTopic, validateOnly bool) (created kmsg.CreateTopicsResponseTopic, err error) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: asked.Name, NumPartitions: -1, ReplicationFactor: -1}
	if asked.Partitions != nil {
		topic.NumPartitions = *asked.Partitions
	}
	if asked.Replicas != nil {
		topic.ReplicationFactor = *asked.Replicas
	}
	for name, value := range asked.Settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: client.WriteMillis}
	request.ValidateOnly = validateOnly
	response, err := client.Ask[*kmsg.CreateTopicsResponse](ctx, s.Client, s.Self(), request)
	if err != nil {
		return created, err
	}
	created = response.Topics[0]
	return created, client.KafkaError(created.ErrorCode, created.ErrorMessage, "cannot create "+client.TopicSubject(asked.Name))
}

type topicReply struct {
	client.TopicIdentity
	Partitions int `json:"partitions"`
}

func (s *server) identifyTopic(ctx context.Context, r *http.Request) (reply topicReply, err error) {
	t, _, err := s.DescribeTopic(ctx, r.URL.Query().Get("topic"))
	if err != nil {
		return reply, err
	}
	return topicReply{client.IdentityOf(t), len(t.Partitions)}, nil
}

// checkChangeable refuses the topics that brokers keep their state in. Kafka's API allows changes to them, and
// most of those lose every group, transaction or schema.
func checkChangeable(topic string) error {
	if metadata.IsInternal(topic) || topic == registry.Topic {
		return webapi.Failf(http.StatusBadRequest, "%s holds the brokers' own state, so the console does not change it",
			client.TopicSubject(topic))
	}
	return client.CheckTopicName(topic)
}

type settingsChange struct {
	Topic        string             `json:"topic"`
	Settings     map[string]*string `json:"settings"` // null goes back to the broker's value
	ValidateOnly bool               `json:"validateOnly"`
}

func (s *server) alterTopic(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[settingsChange](r)
	if err == nil {
		err = checkChangeable(asked.Topic)
	}
	if minimum := asked.Settings["min.insync.replicas"]; err == nil && minimum != nil {
		err = s.checkNewMinInSync(ctx, asked.Topic, *minimum)
	}
	if err != nil {
		return webapi.Done{}, err
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: asked.Topic}
	for name, value := range asked.Settings {
		setting := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: value}
		if value == nil {
			setting.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, setting)
	}
	request := &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: asked.ValidateOnly}
	request.Resources = append(request.Resources, resource)
	response, err := client.Ask[*kmsg.IncrementalAlterConfigsResponse](ctx, s.Client, s.Self(), request)
	if err != nil {
		return webapi.Done{}, err
	}
	altered := response.Resources[0]
	return webapi.Done{}, client.KafkaError(altered.ErrorCode, altered.ErrorMessage, client.TopicSubject(asked.Topic))
}

func (s *server) checkNewMinInSync(ctx context.Context, topic, value string) error {
	minimum, _ := strconv.Atoi(strings.TrimSpace(value)) // IncrementalAlterConfigs refuses what is no number
	if minimum <= 1 {
		return nil
	}
	t, _, err := s.DescribeTopic(ctx, topic)
	if err != nil {
		return err
	}
	return checkReachable(minimum, summarise(t).Replicas)
}

// describeForChange describes a topic, if it is still the one that the user was shown.
func (s *server) describeForChange(ctx context.Context, shown client.TopicIdentity) (t kmsg.MetadataResponseTopic, err error) {
	if err := checkChangeable(shown.Topic); err != nil {
		return t, err
	}
	t, _, err = s.DescribeTopic(ctx, shown.Topic)
	if err != nil {
		return t, err
	}
	return t, shown.Check(t)
}

// partitionsChange gives the new total, so that sending it twice adds no more.
type partitionsChange struct {
	client.TopicIdentity
	Partitions   int32 `json:"partitions"`
	ValidateOnly bool  `json:"validateOnly"`
}

func (s *server) addPartitions(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[partitionsChange](r)
	if err == nil {
		_, err = s.describeForChange(ctx, asked.TopicIdentity)
	}
	if err != nil {
		return webapi.Done{}, err
	}
	request := &kmsg.CreatePartitionsRequest{TimeoutMillis: client.WriteMillis, ValidateOnly: asked.ValidateOnly}
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: asked.Topic, Count: asked.Partitions}}
	response, err := client.Ask[*kmsg.CreatePartitionsResponse](ctx, s.Client, s.Self(), request)
	if err != nil {
		return webapi.Done{}, err
	}
	return webapi.Done{}, client.KafkaError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, client.TopicSubject(asked.Topic))
}

// deleteTopic deletes by id, so that a late or repeated request spares a new topic of the same name.
func (s *server) deleteTopic(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[client.TopicIdentity](r)
	if err != nil {
		return webapi.Done{}, err
	}
	t, err := s.describeForChange(ctx, asked)
	if err != nil {
		return webapi.Done{}, err
	}
	request := &kmsg.DeleteTopicsRequest{TimeoutMillis: client.WriteMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.TopicID}}}
	response, err := client.Ask[*kmsg.DeleteTopicsResponse](ctx, s.Client, s.Self(), request)
	if err != nil {
		return webapi.Done{}, err
	}
	return webapi.Done{}, client.KafkaError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, client.TopicSubject(asked.Topic))
}
