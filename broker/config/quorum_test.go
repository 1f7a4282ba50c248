package config

import (
	"fmt"
	"strings"
	"testing"
)

var quorumCases = []fieldCase{
	{votersName, "1@:1, 2@b:2", func(b *Broker) { b.Quorum.Voters = map[int32]string{1: ":1", 2: "b:2"} }},
	{bootstrapName, "a:1, b:2", func(b *Broker) { b.Quorum.BootstrapServers = []string{"a:1", "b:2"} }},
	{"process.roles", "broker, controller", func(b *Broker) { b.Quorum.Roles = []string{"broker", "controller"} }},
	{"zookeeper.connect", "z:2181/kafka", func(b *Broker) { b.Quorum.ZooKeeper = "z:2181/kafka" }},
}

const (
	combined      = "process.roles=broker,controller controller.listener.names=C listeners=PLAINTEXT://:9092,C://:9093 "
	brokerOnly    = "process.roles=broker node.id=4 controller.listener.names=C listeners=PLAINTEXT://:9092 "
	threeVoters   = votersName + "=1@a:9093,2@b:9093,3@c:9093 "
	threeSeeds    = bootstrapName + "=c:9093,a:9093,C://b:9093 "
	controllerTLS = "listener.security.protocol.map=C:SSL listener.name.c.ssl.keystore.location=node.pem listener.name.c.ssl.truststore.location=nodes.pem "
)

func loadWords(t *testing.T, words string) (Broker, error) {
	b, _, err := Load(Inputs{File: writeFile(t, strings.ReplaceAll(words, " ", "\n"))})
	return b, err
}

func TestKafkasQuorumBecomesTheCluster(t *testing.T) {
	const lone, peers = "peers= join=[] seeds=[] port= as=", "peers=1@a:9093,2@b:9093,3@c:9093 join=[] seeds=[] "
	const seeds = "peers= join=[a:9093 b:9093 c:9093] seeds=[a:9093 b:9093 c:9093] "
	for _, c := range [][2]string{
		{combined + votersName + "=1@localhost:9093", lone},
		{combined + votersName + "=1@0.0.0.0:9093", lone},
		{combined + votersName + "=1@kafka:29093 listener.security.protocol.map=C:SASL_SSL", lone},
		{combined + bootstrapName + "=localhost:9093", lone},
		{combined + bootstrapName + "=localhost:9093 listeners=:19092", lone},
		{combined + bootstrapName + "=kafka:9093 advertised.listeners=PLAINTEXT://kafka:9092", lone},
		{combined + bootstrapName + "=kafka:9093 advertised.listeners=PLAINTEXT://k:9092,C://kafka:9093", lone},
		{combined + threeVoters, peers + "port=:9093 as="},
		{combined + threeVoters + threeSeeds, peers + "port=:9093 as="},
		{combined + threeVoters + "peer.listener=:7", peers + "port=:7 as="},
		{threeVoters, peers + "port=a:9093 as="},
		{combined + threeVoters + "cluster.peers=1@x:1,2@y:1", "peers=1@x:1,2@y:1 join=[] seeds=[] port=x:1 as="},
		{combined + threeSeeds + "advertised.listeners=PLAINTEXT://b:9092", seeds + "port=:9093 as=b:9093"},
		{combined + threeSeeds + "advertised.listeners=PLAINTEXT://b:9092,C://d:9093", seeds + "port=:9093 as=d:9093"},
		{combined + bootstrapName + "=a:9093 advertised.listeners=PLAINTEXT://b:9092", "peers= join=[a:9093] seeds=[] port=:9093 as="},
		{combined + bootstrapName + "=localhost:19093", "peers= join=[localhost:19093] seeds=[] port=:9093 as="},
		{brokerOnly + threeVoters + "peer.listener=:7", "peers= join=[a:9093 b:9093 c:9093] seeds=[] port=:7 as="},
		{brokerOnly + threeSeeds + "peer.listener=:7", "peers= join=[a:9093 b:9093 c:9093] seeds=[] port=:7 as="},
	} {
		b, err := loadWords(t, c[0])
		if err != nil {
			t.Errorf("%s: %v", c[0], err)
			continue
		}
		p, _ := b.Ports()
		got := fmt.Sprintf("peers=%s join=%v seeds=%v port=%s as=%s", formatPeers(&b), b.Join, b.Seeds(), p.Peer.Address, b.PeerAdvertise)
		if got != c[1] {
			t.Errorf("%s:\ngot  %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestAQuorumThatCannotBeFollowedStopsTheStart(t *testing.T) {
	for _, c := range [][2]string{
		{brokerOnly + threeVoters, "add peer.listener"},
		{brokerOnly + votersName + "=1@a:9093", "add peer.listener"},
		{brokerOnly + bootstrapName + "=localhost:9093", "add peer.listener"},
		{combined + threeVoters + "node.id=9", "node 9 is not one of the controllers"},
		{combined + threeVoters + "process.roles=controller", "every Millrace node is a broker too"},
		{combined + threeSeeds + votersName + "=1@a:9093", "out of date"},
		{combined + votersName + "=1@0.0.0.0:9093,2@b:9093", "cannot connect"},
		{combined + votersName + "=a:9093,b:9093", "ID@HOST:PORT"},
		{combined + threeVoters + "listener.security.protocol.map=C:SASL_PLAINTEXT", "set peer.secret.file"},
		{combined + threeSeeds + "listener.security.protocol.map=C:SASL_SSL", "TLS needs a certificate"},
		{combined + threeVoters + controllerTLS + "peer.security.protocol=PLAINTEXT", "would not be encrypted"},
		{combined + controllerTLS + "cluster.peers=1@x:1,2@y:1", "would not be encrypted"},
	} {
		_, err := loadWords(t, c[0])
		wantError(t, err, c[1])
	}
}

func TestThePeerPortTakesTheControllerListenersTLS(t *testing.T) {
	b, err := loadWords(t, combined+threeVoters+controllerTLS)
	if err != nil {
		t.Fatal(err)
	}
	p, _ := b.Ports()
	if tls := p.Peer.TLS; p.Peer.Protocol != SSL || tls.ChainFile != "node.pem" || tls.TrustFile != "nodes.pem" || tls.ClientAuth != ClientAuthRequired {
		t.Errorf("the peer port is %+v", p.Peer)
	}
}

// FuzzQuorum checks that a node which is told of several controllers is never left to run alone.
func FuzzQuorum(f *testing.F) {
	f.Add("1@a:1,2@b:1", "", "PLAINTEXT://:9092,C://:1")
	f.Add("", "localhost:1,C://[::1]:2", "PLAINTEXT://:9092,C://:1")
	f.Fuzz(func(t *testing.T, voters, servers, listeners string) {
		b, _, err := Load(Inputs{Set: []string{
			votersName + "=" + voters, bootstrapName + "=" + servers, "listeners=" + listeners, "controller.listener.names=C",
		}})
		named := map[string]bool{}
		for _, raw := range b.Quorum.BootstrapServers {
			address, _ := parseController(raw)
			named[address] = true
		}
		if err == nil && max(len(b.Quorum.Voters), len(named)) > 1 && max(len(b.Peers), len(b.Join)) < 2 {
			t.Errorf("the peers are %v and %v", b.Peers, b.Join)
		}
	})
}
