//go:build compat

package differential

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// exchange is a request with both replies.
type exchange struct {
	request         kmsg.Request
	kafka, millrace fields
}

// A departure lets some fields differ. Its pattern is matched against API:PATH.
type departure struct {
	fields *regexp.Regexp
	when   func(e exchange, path string) bool // nil for always
}

func differ(pattern string, when func(exchange, string) bool) departure {
	return departure{regexp.MustCompile("^(?:" + pattern + ")$"), when}
}

func (e exchange) excused(path string) bool {
	field := kmsg.NameForKey(e.request.Key()) + ":" + path
	return slices.ContainsFunc(departures, func(d departure) bool { return d.fields.MatchString(field) && (d.when == nil || d.when(e, path)) })
}

// sibling is the path of another field of the same struct.
func sibling(path, name string) string { return path[:strings.LastIndex(path, ".")+1] + name }

// onlyInKafka holds for the fields of a list's element that Millrace lacks.
func onlyInKafka(e exchange, path string) bool { return e.millrace[path] == "" }

// sameStableAborts holds if Millrace lists those of Kafka's that begin before the last stable offset.
func sameStableAborts(e exchange, path string) bool {
	partition, _, _ := strings.Cut(path, ".AbortedTransactions")
	stable, _ := strconv.Atoi(e.kafka[partition+".LastStableOffset"])
	listed := func(f fields) []string { return strings.Fields(f[partition+".AbortedTransactions.order"]) } // as FIRST:PRODUCER
	return slices.Equal(listed(e.millrace), slices.DeleteFunc(listed(e.kafka), func(aborted string) bool {
		first, _ := strconv.Atoi(strings.Split(aborted, ":")[0])
		return first >= stable
	}))
}

func brokerSetting(names string) string {
	return `DescribeConfigs:Resources\[BROKER:1'*\]\.Configs\[(` + names + `)\]`
}

const valueAndOrigin = `\.(Value|Source|ConfigSynonyms.*)`

var departures = []departure{
	// Words for people are our own.
	differ(`.*ErrorMessage`, func(e exchange, path string) bool { return e.kafka[sibling(path, "ErrorCode")] != "0" }),
	differ(`DescribeConfigs:.*\.Documentation`, func(e exchange, path string) bool {
		return e.request.(*kmsg.DescribeConfigsRequest).IncludeDocumentation && len(e.millrace[path]) > len("null")
	}),

	// Kafka takes these lists from hash tables.
	differ(`(Produce|Metadata|CreateTopics|DeleteTopics|DeleteRecords|CreatePartitions|ListOffsets):Topics(\[.*\]\.Partitions)?\.order`, nil),
	differ(`(DescribeConfigs|CreateTopics):.*\.Configs\.order|ListConfigResources:ConfigResources\.order`, nil),
	differ(`(JoinGroup|DescribeGroups|ConsumerGroupDescribe):.*Members\.order|DeleteGroups:Groups\.order`, nil),
	differ(`(OffsetFetch|ConsumerGroupHeartbeat|ConsumerGroupDescribe):.*(Topics|Partitions)\.order`, nil),
	differ(`(AddPartitionsToTxn|DescribeTransactions):.*(Topics|Partitions)\.order|ListTransactions:TransactionStates\.order`, nil),
	differ(`(Describe|Alter)ClientQuotas:.*\.(Entity|Values)\.order`, nil),
	differ(`(Describe|Delete)ACLs:.*(Resources|ACLs)\.order`, nil),
	differ(`DescribeProducers:.*ActiveProducers\.order|DescribeLogDirs:.*Partitions\.order`, nil),

	// Kafka may list aborted transactions that begin past the records which it can send.
	differ(`Fetch:.*\.AbortedTransactions(\.order|\[.*)`, sameStableAborts),

	// APIs and feature flags that Millrace lacks.
	differ(`ApiVersions:ApiKeys(\.order)`, nil),
	differ(`ApiVersions:ApiKeys\[.*`, onlyInKafka),
	differ(`ApiVersions:ApiKeys\[24\]\.MaxVersion`, nil), // the later ones are for brokers
	differ(`ApiVersions:(Supported|Finalized)Features.*`, nil),

	// Where a size limit lets no whole batch through, Kafka leaves out the list that goes with it.
	differ(`Fetch:.*\.AbortedTransactions`, func(e exchange, path string) bool {
		return e.kafka[path] == "null" && e.kafka[sibling(path, "ErrorCode")] == "0" && e.kafka[sibling(path, "RecordBatches.order")] == "" &&
			e.request.(*kmsg.FetchRequest).IsolationLevel == 1
	}),

	// Each broker has a directory and a metadata log of its own.
	differ(`DescribeLogDirs:Dirs.*\.(Dir|TotalBytes|UsableBytes)`, nil),
	differ(`DescribeQuorum:.*\.(LeaderEpoch|HighWatermark|LogEndOffset|ReplicaDirectoryID|Last(Fetch|CaughtUp)Timestamp|Listeners.*)`, nil),

	// Broker loggers, as resources.
	differ(`ListConfigResources:ConfigResources\[8:1\].*`, onlyInKafka),

	// Settings that only Millrace has, that it reads only at a start, that these two brokers were started
	// with, and whose defaults are its own.
	differ(brokerSetting(`.*`)+`.*`, func(e exchange, path string) bool {
		resource, rest, _ := strings.Cut(path, ".Configs[")
		name, _, _ := strings.Cut(rest, "]")
		return brokerValues[name] == nil && e.kafka[resource+".Configs["+name+"].Name"] == ""
	}),
	differ(brokerSetting(`.*`)+`\.ReadOnly`, func(e exchange, path string) bool {
		return e.millrace[path] == "true" && brokerValues[strings.Trim(e.kafka[sibling(path, "Name")], `"`)] == nil
	}),
	differ(brokerSetting(strings.Join(slices.Collect(maps.Keys(kafkaSettings)), "|"))+`.*`, nil),
	differ(brokerSetting(`process.roles|node.id|broker.id|controller.quorum.voters|controller.listener.names|listeners|log.dirs?|`+
		`default.replication.factor|transaction.state.log.(replication.factor|min.isr)`)+valueAndOrigin, nil),
	differ(brokerSetting(`log.cleaner.dedupe.buffer.size|leader.imbalance.check.interval.seconds|group.initial.rebalance.delay.ms`)+valueAndOrigin, nil),
	differ(`.*Configs\[(log\.)?preallocate\]\.(ConfigSynonyms\[log\.preallocate'*\]\.)?Value`, nil),
	differ(brokerSetting(`listener.security.protocol.map|sasl.(enabled.mechanisms|oauthbearer.expected.audience|server.max.receive.size)|`+
		`ssl.(cipher.suites|(key|trust)store.type)`)+valueAndOrigin, nil),

	// Kafka hides the settings that only its authorizer reads, and lists an empty default for the authorizer.
	differ(brokerSetting(`allow.everyone.if.no.acl.found`)+`.*|`+brokerSetting(`authorizer.class.name`)+`\.(ConfigSynonyms.*|Value)`, nil),

	// Kafka sets no limits by default.
	differ(brokerSetting(`group.(consumer.)?max.size|max.connections(.per.ip)?|queued.max.request.bytes`)+valueAndOrigin, nil),
	differ(brokerSetting(`max.connections.per.ip.overrides`)+`\.(ConfigSynonyms.*|Value)`, nil),
}
