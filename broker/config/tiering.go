package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"

	"millrace/broker/config/kafkaconf"
	"millrace/internal/objstore"
)

// RemoteStorageEnable is the topic setting that turns tiered storage on.
const RemoteStorageEnable = "remote.storage.enable"

// MinRemoteCacheBytes has room for a few blocks.
const MinRemoteCacheBytes = 16 << 20

// Remote holds the broker's settings of tiered storage.
type Remote struct {
	Enabled                      bool
	URL, Endpoint, Region        string
	AccessKeyID, SecretAccessKey string
	CacheBytes                   int64
	Copiers                      int
	TaskInterval                 time.Duration
	CopyBytesPerSec              int64
	FetchBytesPerSec             int64
	FetchMaxWait                 time.Duration
	ListOffsetsTimeout           time.Duration
	// BesideData says that the URL follows from the data directory's path, so that a copy of the cluster has a store of its own.
	BesideData bool
}

// Tiering holds a topic's settings of tiered storage.
type Tiering struct {
	Enabled                                   bool
	LocalRetentionMillis, LocalRetentionBytes int64
	CopyLagMillis, CopyLagBytes               int64
	CopyDisabled, DeleteOnDisable             bool
}

// sameAsTotal is the value of a local retention that follows the total retention.
const sameAsTotal = -2

// LocalRetention is how long, and how much, a replica keeps of what is also in remote storage. Negative sets no limit.
func (t Topic) LocalRetention() (millis, bytes int64) {
	millis, bytes = t.TotalRetention()
	if !t.Tiering.Enabled {
		return millis, bytes
	}
	if t.Tiering.LocalRetentionMillis != sameAsTotal {
		millis = t.Tiering.LocalRetentionMillis
	}
	if t.Tiering.LocalRetentionBytes != sameAsTotal {
		bytes = t.Tiering.LocalRetentionBytes
	}
	return millis, bytes
}

// TotalRetention is the retention in force, over both tiers. Negative sets no limit.
func (t Topic) TotalRetention() (millis, bytes int64) {
	if !t.Delete || t.CleanupHold {
		return -1, -1
	}
	return t.RetentionMillis, t.RetentionBytes
}

// CopyLag is the age, and the bytes after it, at either of which a segment is uploaded. Negative sets no such rule.
func (t Topic) CopyLag() (millis, bytes int64) {
	millis, bytes = t.LocalRetention()
	if t.Tiering.CopyLagMillis >= 0 {
		millis = t.Tiering.CopyLagMillis
	}
	if t.Tiering.CopyLagBytes >= 0 {
		bytes = t.Tiering.CopyLagBytes
	}
	return millis, bytes
}

var remoteSettings = []setting{
	{
		name: "remote.log.storage.system.enable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Remote.Enabled }),
		help:  "Whether topics may use tiered storage. Set it, and `remote.storage.url`, alike on every node.",
	},
	{
		name:  "remote.storage.url",
		value: secretText(func(b *Broker) *string { return &b.Remote.URL }, objstore.URLForms, isStoreURL),
		help: "Where tiered topics keep their older records. A directory must be the same shared one on every node. `millrace dev` and " +
			"an embedded broker default to `remote` in their data directory.",
	},
	{
		name:  "remote.storage.s3.endpoint",
		value: secretText(func(b *Broker) *string { return &b.Remote.Endpoint }, "http://HOST:PORT or https://HOST:PORT", isEndpoint),
		help:  "The server of an `s3://` URL. Empty takes `AWS_ENDPOINT_URL_S3` or `AWS_ENDPOINT_URL`, or else Amazon S3.",
	},
	{
		name: "remote.storage.s3.region", value: verbatim(func(b *Broker) *string { return &b.Remote.Region }, "a region's name"),
		help: "The bucket's region. Empty takes `AWS_REGION` or `AWS_DEFAULT_REGION`, or else asks the server.",
	},
	{
		name: "remote.storage.s3.access.key.id", value: ownPassword(func(b *Broker) *string { return &b.Remote.AccessKeyID }),
		help: "The id of a static access key. Empty takes credentials from the `AWS_` variables, the shared credentials file, a web " +
			"identity, or the container's or instance's role, in that order.",
	},
	{
		name: "remote.storage.s3.secret.access.key", value: ownPassword(func(b *Broker) *string { return &b.Remote.SecretAccessKey }),
		help: "The secret of that access key.",
	},
	{
		name: "remote.storage.cache.bytes", initial: "1073741824",
		value: integer(func(b *Broker) *int64 { return &b.Remote.CacheBytes }, MinRemoteCacheBytes, math.MaxInt64),
		help: "The disk space for records that have been read back from remote storage, in the first data directory. Allow 64 MiB for " +
			"each partition that is replayed at the same time.",
	},
	{
		name: "remote.log.manager.task.interval.ms", initial: "30000",
		value: millis(func(b *Broker) *time.Duration { return &b.Remote.TaskInterval }),
		help:  "How often a leader uploads what is due, and applies retention to remote storage.",
	},
	{
		name: "remote.log.manager.copier.thread.pool.size", initial: "10",
		value: integer(func(b *Broker) *int { return &b.Remote.Copiers }, 1, math.MaxInt32),
		help:  "How many partitions a node uploads at once, each over one connection. Raise it if uploads fall behind on a fast network.",
	},
	{
		name: "remote.log.manager.copy.max.bytes.per.second", initial: "9223372036854775807",
		value: integer(func(b *Broker) *int64 { return &b.Remote.CopyBytesPerSec }, 1, math.MaxInt64),
		help:  "The most that a node uploads to remote storage. Set it before tiering a large topic, to leave the network to clients.",
	},
	{
		name: "remote.log.manager.fetch.max.bytes.per.second", initial: "9223372036854775807",
		value: integer(func(b *Broker) *int64 { return &b.Remote.FetchBytesPerSec }, 1, math.MaxInt64),
		help:  "The most that a node downloads from remote storage.",
	},
	{
		name: "remote.fetch.max.wait.ms", initial: "500",
		value: duration(func(b *Broker) *time.Duration { return &b.Remote.FetchMaxWait }, time.Millisecond, 1, math.MaxInt32),
		help:  "How long a Fetch that has no records yet waits for remote storage, if its own wait is shorter.",
	},
	{
		name: "remote.list.offsets.request.timeout.ms", initial: "30000",
		value: millis(func(b *Broker) *time.Duration { return &b.Remote.ListOffsetsTimeout }),
		help:  "How long a search by time may wait for remote storage, if the request gives no timeout.",
	},
}

var tieringSettings = []setting{
	{
		topicName: RemoteStorageEnable, initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Topic.Tiering.Enabled }),
		help: "Whether closed segments are uploaded to remote storage. `retention.ms` and `retention.bytes` then cover both tiers. A " +
			"compacted topic cannot have it.",
	},
	{
		name: "log.local.retention.ms", topicName: "local.retention.ms", initial: "-2",
		value: integer(func(b *Broker) *int64 { return &b.Topic.Tiering.LocalRetentionMillis }, sameAsTotal, math.MaxInt64),
		help:  "How long a tiered topic's replicas keep records that have been uploaded. -2 takes `retention.ms`, and -1 means no limit.",
	},
	{
		name: "log.local.retention.bytes", topicName: "local.retention.bytes", initial: "-2",
		value: integer(func(b *Broker) *int64 { return &b.Topic.Tiering.LocalRetentionBytes }, sameAsTotal, math.MaxInt64),
		help: "The size to which a tiered topic's replicas are trimmed, as far as they have been uploaded. -2 takes `retention.bytes`, " +
			"and -1 means no limit.",
	},
	{
		name: "log.remote.copy.lag.ms", topicName: "remote.copy.lag.ms", initial: "0",
		value: integer(func(b *Broker) *int64 { return &b.Topic.Tiering.CopyLagMillis }, -1, math.MaxInt64),
		help:  "The age at which a closed segment is uploaded. -1 takes `local.retention.ms`.",
	},
	{
		name: "log.remote.copy.lag.bytes", topicName: "remote.copy.lag.bytes", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.Topic.Tiering.CopyLagBytes }, -1, math.MaxInt64),
		help:  "A closed segment is also uploaded once this many bytes follow it. -1 takes `local.retention.bytes`.",
	},
	{
		topicName: "remote.log.copy.disable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Topic.Tiering.CopyDisabled }),
		help:  "Stops a tiered topic's uploads. What is in remote storage can still be read, and still expires.",
	},
	{
		topicName: "remote.log.delete.on.disable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Topic.Tiering.DeleteOnDisable }),
		help:  "Must be true to turn `remote.storage.enable` off, which deletes the records that are only in remote storage.",
	},
}

// secretText is for a URL, which may be refused because it holds a password.
func secretText(field func(*Broker) *string, accepts string, valid func(string) bool) codec {
	c := text(field, accepts, func(raw string) (string, error) {
		if raw != "" && !valid(raw) {
			return "", expected(accepts)
		}
		return raw, nil
	})
	c.secret = true
	return c
}

// ownPassword is a password that Kafka does not know to be one.
func ownPassword(field func(*Broker) *string) codec {
	c := password(field)
	c.kind = kafkaconf.Password
	return c
}

func isStoreURL(raw string) bool {
	_, err := objstore.ParseURL(raw)
	return err == nil
}

func isEndpoint(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && strings.TrimSuffix(raw, "/") == u.Scheme+"://"+u.Host
}

// Check is not part of Broker.Check, since `millrace dev` gives the URL after that.
func (r Remote) Check() error {
	switch {
	case r.Enabled && r.URL == "":
		return errors.New("remote.log.storage.system.enable needs remote.storage.url, which is " + objstore.URLForms +
			"; Kafka's storage plug-ins cannot run here")
	case (r.AccessKeyID == "") != (r.SecretAccessKey == ""):
		return errors.New("give both remote.storage.s3.access.key.id and remote.storage.s3.secret.access.key, or neither")
	}
	return nil
}

// AdmitTiering returns an error unless a topic's overrides may change from one set to another. Admit must accept both.
func (b *Broker) AdmitTiering(from, to map[string]string) error {
	before, _ := b.Topic.With(from)
	t, _ := b.Topic.With(to)
	switch tiering := t.Tiering; {
	case !tiering.Enabled && before.Tiering.Enabled && !tiering.DeleteOnDisable:
		return errors.New("turning remote.storage.enable off deletes the records that are only in remote storage, so it needs " +
			"remote.log.delete.on.disable=true; to keep them and stop uploads, set remote.log.copy.disable=true instead")
	case !tiering.Enabled:
		return nil
	case !b.Remote.Enabled && !before.Tiering.Enabled:
		return errors.New("remote.storage.enable needs the broker setting remote.log.storage.system.enable")
	case t.Compact:
		return errors.New("a compacted topic cannot have remote.storage.enable")
	case t.DeliveryTarget != "":
		return fmt.Errorf("a topic with %s cannot have remote.storage.enable", DeliveryTarget)
	}
	return errors.Join(
		t.Tiering.admitLimits("ms", t.RetentionMillis, t.Tiering.LocalRetentionMillis, t.Tiering.CopyLagMillis),
		t.Tiering.admitLimits("bytes", t.RetentionBytes, t.Tiering.LocalRetentionBytes, t.Tiering.CopyLagBytes))
}

func (t Tiering) admitLimits(unit string, total, local, lag int64) error {
	if local == sameAsTotal {
		local = total
	}
	switch {
	case total >= 0 && (local < 0 || local > total):
		return fmt.Errorf("local.retention.%s (%d) would keep more than retention.%[1]s (%[3]d)", unit, local, total)
	case t.CopyDisabled && local != total:
		return fmt.Errorf("with remote.log.copy.disable, local.retention.%s must be -2 or equal retention.%[1]s", unit)
	case local >= 0 && lag > local:
		return fmt.Errorf("remote.copy.lag.%s (%d) is above the local retention (%d)", unit, lag, local)
	}
	return nil
}
