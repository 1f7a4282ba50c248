//go:build compat

package compat

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
	"millrace/test/rig"
)

// An attempt is one way in. A client writes the topic's name to the topic, and reads it back in a
// group of that name. It leaves out the settings that are empty.
type attempt struct {
	Topic       string `json:"topic"`
	Address     string `json:"address"`
	Protocol    string `json:"protocol"`
	Authority   string `json:"authority"`   // a PEM file
	Certificate string `json:"certificate"` // a PEM file, with its key
	Mechanism   string `json:"mechanism"`
	User        string `json:"user"` // for OAUTHBEARER, these two are exchanged at TokenURL
	Password    string `json:"password"`
	TokenURL    string `json:"tokenUrl"`
	Renewals    int    `json:"renewals"` // the Java client writes on until it has logged in again so often

	refusal string // what the client's error must say, or empty if it must succeed
}

// An outcome has the value that was read, or the client's error.
type outcome struct {
	Topic string `json:"topic"`
	Value string `json:"value"`
	Error string `json:"error"`
}

type securedClient func(context.Context, []attempt) ([]outcome, error)

// attempts runs a program that takes them all at once.
func (p program) attempts(ctx context.Context, all []attempt) ([]outcome, error) {
	input, err := json.Marshal(all)
	if err != nil {
		return nil, err
	}
	p.env = append(p.env, "no_proxy=127.0.0.1") // librdkafka fetches tokens with libcurl
	printed, err := p.run(ctx, input)
	if err != nil {
		return nil, err
	}
	return decodeLines[outcome](printed.stdout)
}

// oneByOne takes a function that returns the value that it read.
func oneByOne(try func(context.Context, attempt) (string, error)) securedClient {
	return func(ctx context.Context, all []attempt) (outcomes []outcome, _ error) {
		for _, a := range all {
			value, err := try(ctx, a)
			o := outcome{Topic: a.Topic, Value: value}
			if err != nil {
				o.Error = err.Error()
			}
			outcomes = append(outcomes, o)
		}
		return outcomes, nil
	}
}

// securedBroker has SASL_SSL at its Addr, and three more listeners.
type securedBroker struct {
	*rig.Broker
	security           *rig.Security
	admin              *kadm.Client
	tls, mutual, brief string // on the last, a login lasts 1.5 s
	tokens, forgeries  string // token endpoints; the broker lacks the key of the second
	certificate        string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startSecured(t *testing.T) *securedBroker {
	addrs, err := rig.FreeAddrs(3)
	check(t, err)
	b := &securedBroker{tls: addrs[0], mutual: addrs[1], brief: addrs[2]}
	b.security, err = rig.NewSecurity(t.TempDir(), rig.SecurityOptions{Protocol: "SASL_SSL", Users: []string{"alice"}, More: []rig.Listener{
		{Name: "TLS", Protocol: "SSL", Addr: b.tls}, {Name: "MUTUAL", Protocol: "SSL", Addr: b.mutual}, {
			Name:     "BRIEF",
			Protocol: "SASL_PLAINTEXT", Addr: b.brief,
		},
	}})
	check(t, err)
	b.certificate, err = b.security.Authority.Issue("alice")
	check(t, err)
	stranger, err := rig.NewAuthority(t.TempDir(), "stranger")
	check(t, err)
	issuer, forger := httptest.NewServer(b.security.Authority.Issuer()), httptest.NewServer(stranger.Issuer())
	t.Cleanup(issuer.Close)
	t.Cleanup(forger.Close)
	b.security.KeysURL, b.tokens, b.forgeries = issuer.URL+"/keys", issuer.URL+"/token", forger.URL+"/token"
	b.Broker = interop.StartBroker(t, rig.Options{Security: b.security, Settings: map[string]string{
		"listener.name.mutual.ssl.client.auth": "required", "listener.name.brief.connections.max.reauth.ms": "1500",
		"connection.authentication.timeout.ms": "60000", // a JVM on a busy machine is slow to load its TLS
	}})
	options, err := b.security.ClientOptions(rig.Admin, "PLAIN")
	check(t, err)
	b.admin = kadm.NewClient(interop.Connect(t, b.Broker, options...))
	return b
}

func (b *securedBroker) login(topic, mechanism string) attempt {
	return attempt{
		Topic: topic, Address: b.Addr, Protocol: "SASL_SSL", Authority: b.security.Authority.File,
		Mechanism: mechanism, User: "alice", Password: rig.Password("alice"), TokenURL: b.tokens,
	}
}

// waysIn has TLS, mutual TLS, and for each mechanism a good login and a bad one.
func (b *securedBroker) waysIn(mechanisms []string) []attempt {
	all := []attempt{
		{Topic: "TLS", Address: b.tls, Protocol: "SSL", Authority: b.security.Authority.File},
		{Topic: "mutual-TLS", Address: b.mutual, Protocol: "SSL", Authority: b.security.Authority.File, Certificate: b.certificate},
	}
	for _, mechanism := range mechanisms {
		bad := b.login("wrong-"+mechanism, mechanism)
		if mechanism == "OAUTHBEARER" {
			bad.TokenURL, bad.refusal = b.forgeries, "not signed by any of the issuer's keys"
		} else {
			bad.Password, bad.refusal = "a-guess", "wrong user name or password"
		}
		if rig.Target() == rig.Kafka {
			bad.refusal = "uthenticat"
		}
		all = append(all, b.login(mechanism, mechanism), bad)
	}
	return all
}

func (b *securedBroker) renewals() (all []attempt) {
	for _, mechanism := range rig.Mechanisms {
		a := b.login("renewed-"+mechanism, mechanism)
		a.Address, a.Protocol, a.Authority, a.Renewals = b.brief, "SASL_PLAINTEXT", "", 2
		all = append(all, a)
	}
	return all
}

func (b *securedBroker) try(t *testing.T, name string, client securedClient, all []attempt) {
	t.Run(name, func(t *testing.T) {
		var topics []string
		for i := range all {
			all[i].Topic = name + "-" + all[i].Topic
			topics = append(topics, all[i].Topic)
		}
		created, err := b.admin.CreateTopics(interop.Context(t), 1, 1, nil, topics...)
		check(t, err)
		check(t, created.Error())
		outcomes, err := client(interop.Context(t), all)
		check(t, err)
		for _, a := range all {
			i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Topic == a.Topic })
			switch {
			case i < 0:
				t.Errorf("%s: no outcome", a.Topic)
			case a.refusal == "" && outcomes[i] != outcome{Topic: a.Topic, Value: a.Topic}:
				t.Errorf("got %+v, want the topic's name back", outcomes[i])
			case !strings.Contains(outcomes[i].Error, a.refusal):
				t.Errorf("got %+v, want an error with %q", outcomes[i], a.refusal)
			}
		}
	})
}

func TestEveryClientLogsInEveryWay(t *testing.T) {
	b := startSecured(t)
	node := program{
		command: []string{installed(t, "node", "nodejs"), "node/secured.cjs"},
		env:     []string{"NODE_PATH=" + fetched(t, "node/node_modules"), "KAFKAJS_NO_PARTITIONER_WARNING=1"},
	}
	b.try(t, "franz-go", oneByOne(franzAttempt), b.waysIn(rig.Mechanisms))
	b.try(t, "sarama", oneByOne(saramaAttempt), b.waysIn(rig.Mechanisms))
	// kcat cannot be given a signed token.
	b.try(t, "kcat", oneByOne(kcat{program{command: []string{installed(t, "kcat", "kcat")}}}.attempt), b.waysIn(rig.Mechanisms[:3]))
	b.try(t, "confluent-kafka", python(t, "python/confluent_secured.py").attempts, b.waysIn(rig.Mechanisms))
	b.try(t, "kafkajs", node.attempts, b.waysIn(rig.Mechanisms))
	b.try(t, "java", java(t, "java/Secured.java").attempts, append(b.waysIn(rig.Mechanisms), b.renewals()...))
	t.Run("kafka-configs", b.stockUsers)
}

func (b *securedBroker) stockUsers(t *testing.T) {
	const user, password = "CN=bob,O=Example", "builder" // SCRAM escapes both signs
	file := filepath.Join(t.TempDir(), "admin.properties")
	check(t, os.WriteFile(file, []byte(strings.Join([]string{
		"security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location=" + b.security.Authority.File, "sasl.mechanism=SCRAM-SHA-512",
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=admin password="` + rig.Password(rig.Admin) + `";`,
	}, "\n")), 0o600))
	configs := func(args ...string) []string {
		return tools{b.Broker}.run(t, "ConfigCommand", "",
			append(args, "--command-config", file, "--entity-type", "users", "--entity-name", user)...)
	}
	trust, err := b.security.TLS(user)
	check(t, err)
	logIn := func(mechanism string) error {
		return interop.Connect(t, b.Broker, kgo.DialTLSConfig(trust), kgo.SASL(rig.Login(mechanism, user, password))).Ping(interop.Context(t))
	}

	for _, credential := range []string{"SCRAM-SHA-256=[iterations=8192,password=" + password + "]", "SCRAM-SHA-512=[password=" + password + "]"} {
		wantLines(t, configs("--alter", "--add-config", credential), "Completed updating config for user "+user+".")
	}
	wantMatch(t, configs("--describe"), `^SCRAM credential configs for user-principal '`+user+`' are SCRAM-SHA-256=iterations=8192, SCRAM-SHA-512=iterations=4096$`)
	check(t, logIn("SCRAM-SHA-256"))
	check(t, logIn("SCRAM-SHA-512"))
	configs("--alter", "--delete-config", "SCRAM-SHA-256")
	if logIn("SCRAM-SHA-256") == nil {
		t.Error("a deleted credential logs in")
	}
	check(t, logIn("SCRAM-SHA-512"))
	configs("--alter", "--delete-config", "SCRAM-SHA-512")
	users, err := b.admin.DescribeUserSCRAMs(interop.Context(t))
	if _, listed := users[user]; err != nil || listed || logIn("SCRAM-SHA-512") == nil {
		t.Errorf("the deleted user remains among %v (%v)", users, err)
	}
}
