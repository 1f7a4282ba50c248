package console

import (
	"context"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/broker/registry"
)

// topicIdentity tells a topic from a later one of the same name.
type topicIdentity struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
}

func identityOf(t kmsg.MetadataResponseTopic) topicIdentity {
	return topicIdentity{*t.Topic, hex.EncodeToString(t.TopicID[:])}
}

func (i topicIdentity) check(now kmsg.MetadataResponseTopic) error {
	if identityOf(now) != i {
		return failf(http.StatusConflict, "%s is not the one that you were shown: it has been deleted and created again", topicSubject(i.Topic))
	}
	return nil
}

type topicReply struct {
	topicIdentity
	Partitions int `json:"partitions"`
}

func (s *server) identifyTopic(ctx context.Context, r *http.Request) (reply topicReply, err error) {
	t, _, err := s.describeTopic(ctx, r.URL.Query().Get("topic"))
	if err != nil {
		return reply, err
	}
	return topicReply{identityOf(t), len(t.Partitions)}, nil
}

// checkChangeable refuses the topics that brokers keep their state in. Kafka's API allows changes to them, and
// most of those lose every group, transaction or schema.
func checkChangeable(topic string) error {
	if metadata.IsInternal(topic) || topic == registry.Topic {
		return failf(http.StatusBadRequest, "%s holds the brokers' own state, so the console does not change it", topicSubject(topic))
	}
	return checkTopicName(topic)
}

type settingsChange struct {
	Topic        string             `json:"topic"`
	Settings     map[string]*string `json:"settings"` // null goes back to the broker's value
	ValidateOnly bool               `json:"validateOnly"`
}

func (s *server) alterTopic(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[settingsChange](r)
	if err == nil {
		err = checkChangeable(asked.Topic)
	}
	if minimum := asked.Settings["min.insync.replicas"]; err == nil && minimum != nil {
		err = s.checkNewMinInSync(ctx, asked.Topic, *minimum)
	}
	if err != nil {
		return done{}, err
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
	response, err := ask[*kmsg.IncrementalAlterConfigsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return done{}, err
	}
	return done{}, kafkaError(response.Resources[0].ErrorCode, response.Resources[0].ErrorMessage, topicSubject(asked.Topic))
}

func (s *server) checkNewMinInSync(ctx context.Context, topic, value string) error {
	minimum, _ := strconv.Atoi(strings.TrimSpace(value)) // IncrementalAlterConfigs refuses what is no number
	if minimum <= 1 {
		return nil
	}
	t, _, err := s.describeTopic(ctx, topic)
	if err != nil {
		return err
	}
	return checkReachable(minimum, summarise(t).Replicas)
}

// describeForChange describes a topic, if it is still the one that the user was shown.
func (s *server) describeForChange(ctx context.Context, shown topicIdentity) (t kmsg.MetadataResponseTopic, err error) {
	if err := checkChangeable(shown.Topic); err != nil {
		return t, err
	}
	t, _, err = s.describeTopic(ctx, shown.Topic)
	if err != nil {
		return t, err
	}
	return t, shown.check(t)
}

// partitionsChange gives the new total, so that sending it twice adds no more.
type partitionsChange struct {
	topicIdentity
	Partitions   int32 `json:"partitions"`
	ValidateOnly bool  `json:"validateOnly"`
}

func (s *server) addPartitions(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[partitionsChange](r)
	if err == nil {
		_, err = s.describeForChange(ctx, asked.topicIdentity)
	}
	if err != nil {
		return done{}, err
	}
	request := &kmsg.CreatePartitionsRequest{TimeoutMillis: writeMillis, ValidateOnly: asked.ValidateOnly}
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: asked.Topic, Count: asked.Partitions}}
	response, err := ask[*kmsg.CreatePartitionsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return done{}, err
	}
	return done{}, kafkaError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, topicSubject(asked.Topic))
}

// deleteTopic deletes by id, so that a late or repeated request spares a new topic of the same name.
func (s *server) deleteTopic(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[topicIdentity](r)
	if err != nil {
		return done{}, err
	}
	t, err := s.describeForChange(ctx, asked)
	if err != nil {
		return done{}, err
	}
	request := &kmsg.DeleteTopicsRequest{TimeoutMillis: writeMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.TopicID}}}
	response, err := ask[*kmsg.DeleteTopicsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return done{}, err
	}
	return done{}, kafkaError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, topicSubject(asked.Topic))
}
