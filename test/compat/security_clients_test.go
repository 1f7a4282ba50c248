//go:build compat

package compat

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/xdg-go/scram"

	"millrace/test/rig"
)

func (a attempt) tlsConfig() (*tls.Config, error) {
	authority, err := os.ReadFile(a.Authority)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if err != nil || a.Certificate == "" {
		return config, err
	}
	own, err := tls.LoadX509KeyPair(a.Certificate, a.Certificate)
	config.Certificates = []tls.Certificate{own}
	return config, err
}

// secret is the password, or the token that it buys.
func (a attempt) secret(ctx context.Context) (string, error) {
	if a.Mechanism != "OAUTHBEARER" {
		return a.Password, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, a.TokenURL, strings.NewReader("grant_type=client_credentials"))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(a.User, a.Password)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	var grant rig.Grant
	err = json.NewDecoder(reply.Body).Decode(&grant)
	return grant.Token, err
}

func franzAttempt(ctx context.Context, a attempt) (string, error) {
	trust, tlsErr := a.tlsConfig()
	secret, err := a.secret(ctx)
	if err = errors.Join(err, tlsErr); err != nil {
		return "", err
	}
	options := []kgo.Opt{kgo.SeedBrokers(a.Address), kgo.DialTLSConfig(trust), kgo.ConsumerGroup(a.Topic), kgo.ConsumeTopics(a.Topic)}
	if a.Mechanism != "" {
		options = append(options, kgo.SASL(rig.Login(a.Mechanism, a.User, secret)))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return "", err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return "", err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: a.Topic, Value: []byte(a.Topic)}).FirstErr(); err != nil {
		return "", err
	}
	for {
		if fetches := client.PollFetches(ctx); fetches.Err() != nil {
			return "", fetches.Err()
		} else if records := fetches.Records(); len(records) > 0 {
			return string(records[0].Value), nil
		}
	}
}

func saramaAttempt(ctx context.Context, a attempt) (string, error) {
	trust, tlsErr := a.tlsConfig()
	secret, err := a.secret(ctx)
	if err = errors.Join(err, tlsErr); err != nil {
		return "", err
	}
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Consumer.Offsets.Initial = true, sarama.OffsetOldest
	config.Consumer.MaxWaitTime = config.Consumer.MaxProcessingTime // closing waits for a fetch
	config.Net.TLS.Enable, config.Net.TLS.Config = true, trust
	login := &config.Net.SASL
	login.Enable, login.Mechanism, login.User, login.Password = a.Mechanism != "", sarama.SASLMechanism(a.Mechanism), a.User, secret
	login.TokenProvider = saramaToken(secret)
	login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if a.Mechanism == sarama.SASLTypeSCRAMSHA256 {
			return &saramaScram{hash: scram.SHA256}
		}
		return &saramaScram{hash: scram.SHA512}
	}
	client, err := sarama.NewClient([]string{a.Address}, config)
	if err != nil {
		return "", err
	}
	defer client.Close()
	producer, err := sarama.NewSyncProducerFromClient(client)
	if err != nil {
		return "", err
	}
	defer producer.Close()
	if _, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: a.Topic, Value: sarama.StringEncoder(a.Topic)}); err != nil {
		return "", err
	}
	group, err := sarama.NewConsumerGroupFromClient(a.Topic, client)
	if err != nil {
		return "", err
	}
	defer group.Close()
	var first saramaFirst
	err = group.Consume(ctx, []string{a.Topic}, &first)
	return first.value, err
}

type saramaToken string

func (t saramaToken) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: string(t)}, nil
}

type saramaScram struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaScram) Begin(user, password, actAs string) error {
	client, err := s.hash.NewClient(user, password, actAs)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

// saramaFirst ends its session at the first record.
type saramaFirst struct{ value string }

func (*saramaFirst) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaFirst) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (f *saramaFirst) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	if message, ok := <-claim.Messages(); ok {
		f.value = string(message.Value)
	}
	return nil
}

func (k kcat) attempt(ctx context.Context, a attempt) (string, error) {
	args := []string{"-b", a.Address, "-X", "security.protocol=" + a.Protocol, "-X", "ssl.ca.location=" + a.Authority}
	if a.Certificate != "" {
		args = append(args, "-X", "ssl.certificate.location="+a.Certificate, "-X", "ssl.key.location="+a.Certificate)
	}
	if a.Mechanism != "" {
		args = append(args, "-X", "sasl.mechanism="+a.Mechanism, "-X", "sasl.username="+a.User, "-X", "sasl.password="+a.Password)
	}
	if _, err := k.run(ctx, []byte(a.Topic), append(args, "-P", "-t", a.Topic)...); err != nil {
		return "", err
	}
	printed, err := k.run(ctx, nil, append(args, "-X", "fetch.wait.max.ms=10", "-C", "-t", a.Topic, "-c", "1", "-f", "%s")...)
	return printed.stdout, err
}
