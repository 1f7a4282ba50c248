package broker

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/audit"
	"millrace/broker/auth"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/protocol"
	"millrace/protocol/batch"
)

// need is an operation on a kind of resource.
type need struct {
	operation acl.Operation
	kind      acl.Kind
}

var (
	topicRead            = need{acl.Read, acl.Topic}
	topicWrite           = need{acl.Write, acl.Topic}
	topicCreate          = need{acl.Create, acl.Topic}
	topicDelete          = need{acl.Delete, acl.Topic}
	topicAlter           = need{acl.Alter, acl.Topic}
	topicDescribe        = need{acl.Describe, acl.Topic}
	topicDescribeConfigs = need{acl.DescribeConfigs, acl.Topic}
	topicAlterConfigs    = need{acl.AlterConfigs, acl.Topic}

	groupRead            = need{acl.Read, acl.Group}
	groupDelete          = need{acl.Delete, acl.Group}
	groupDescribe        = need{acl.Describe, acl.Group}
	groupDescribeConfigs = need{acl.DescribeConfigs, acl.Group}
	groupAlterConfigs    = need{acl.AlterConfigs, acl.Group}

	txnWrite    = need{acl.Write, acl.TransactionalID}
	txnDescribe = need{acl.Describe, acl.TransactionalID}

	clusterCreate          = need{acl.Create, acl.Cluster}
	clusterDelete          = need{acl.Delete, acl.Cluster}
	clusterAlter           = need{acl.Alter, acl.Cluster}
	clusterDescribe        = need{acl.Describe, acl.Cluster}
	clusterAction          = need{acl.ClusterAction, acl.Cluster}
	clusterDescribeConfigs = need{acl.DescribeConfigs, acl.Cluster}
	clusterAlterConfigs    = need{acl.AlterConfigs, acl.Cluster}
	clusterIdempotentWrite = need{acl.IdempotentWrite, acl.Cluster}
)

func (n need) String() string { return fmt.Sprintf("%s on %s", n.operation, n.kind) }

// refusal is the same whether or not the resource exists.
func (n need) refusal() error {
	switch n.kind {
	case acl.Topic:
		return kerr.TopicAuthorizationFailed
	case acl.Group:
		return kerr.GroupAuthorizationFailed
	case acl.TransactionalID:
		return kerr.TransactionalIDAuthorizationFailed
	default:
		return protocol.Errorf(kerr.ClusterAuthorizationFailed, "this needs the operation %s on the cluster", n.operation)
	}
}

// access is an API's entry in the table: all that its handler may ask the ACLs about. The handler does
// the asking, since each API refuses in its own way.
type access struct {
	declared bool
	needs    []need
}

// anyone is the access of an API that no ACL governs.
var anyone = access{declared: true}

func checks(first need, more ...need) access { return access{true, append([]need{first}, more...)} }

// caller is who sent a request. Unlike a conn, it may be kept until the reply is written.
type caller struct {
	broker *Broker
	who    auth.Identity
	key    kmsg.Key
}

func (c *conn) caller() caller { return caller{c.Broker, c.who, c.request.Key} }

// holds leaves no trace. It is for filtering a list, and for a right that has an alternative.
func (c caller) holds(n need, name string) bool {
	return c.broker.Allows(c.who, n.operation, n.kind, name)
}

// may records a denial.
func (c caller) may(n need, name string) bool {
	if c.holds(n, name) {
		return true
	}
	c.broker.audit.Denied(audit.Denial{Who: c.who, API: api{key: c.key}.name(), Operation: n.operation, Kind: n.kind, Name: name})
	return false
}

func (c *conn) holds(n need, name string) bool {
	return c.authorizer == nil || c.caller().holds(n, name)
}

func (c *conn) may(n need, name string) bool { return c.authorizer == nil || c.caller().may(n, name) }

// require is may, with the error for a denial.
func (c *conn) require(n need, name string) error {
	if c.may(n, name) {
		return nil
	}
	return n.refusal()
}

// requireEither takes a right on the cluster in place of one on a topic.
func (c *conn) requireEither(ofCluster, ofTopic need, topic string) error {
	if c.holds(ofCluster, acl.ClusterName) {
		return nil
	}
	return c.require(ofTopic, topic)
}

// operations is what a reply reports as authorized.
func (c caller) operations(kind acl.Kind, name string) int32 {
	all := kind.Operations()
	if a := c.broker.authorizer; a != nil {
		all &= a.index.Load().Operations(c.who, kind, name)
	}
	return int32(all)
}

// changed records what a request has done, or may have. It passes over what was refused.
func (c caller) changed(kind acl.Kind, name, detail string, err error) {
	if b := c.broker; b.audit != nil && !changedNothing(codeOf(err)) {
		b.audit.Changed(b.ctx, audit.Change{Who: c.who, API: api{key: c.key}.name(), Kind: kind, Name: name, Detail: detail, Err: err})
	}
}

func (c *conn) changed(kind acl.Kind, name, detail string, err error) {
	c.caller().changed(kind, name, detail, err)
}

func changedNothing(code int16) bool {
	return code != 0 && code != kerr.RequestTimedOut.Code && code != kerr.KafkaStorageError.Code && code != kerr.UnknownServerError.Code
}

// findFor looks a topic up for a client. A name is judged before it is looked for.
func (c *conn) findFor(n need, view *partition.View, name string, id metadata.TopicID, byID bool) (*partition.Topic, error) {
	t, err := view.Find(name, id, byID)
	if c.authorizer == nil || byID && err != nil {
		return t, err
	}
	if byID {
		name = t.Name
	}
	if !c.may(n, name) {
		return nil, kerr.TopicAuthorizationFailed
	}
	return t, err
}

// findToWrite refuses every topic of a request whose transaction is denied.
func (c *conn) findToWrite(view *partition.View, request *kmsg.ProduceRequest, asked *kmsg.ProduceRequestTopic, denied bool) (*partition.Topic, error) {
	if denied {
		return nil, kerr.TransactionalIDAuthorizationFailed
	}
	return c.findFor(topicWrite, view, asked.Topic, asked.TopicID, request.Version >= 13)
}

// deniesTransaction goes by the batches, as Kafka does: an id that none of them uses is not judged.
func (c *conn) deniesTransaction(request *kmsg.ProduceRequest) bool {
	if c.authorizer == nil || request.TransactionID == nil || c.holds(txnWrite, *request.TransactionID) {
		return false
	}
	return slices.ContainsFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			h, err := batch.ParseHeader(p.Records)
			return err == nil && h.Transactional()
		})
	}) && !c.may(txnWrite, *request.TransactionID)
}

// findToRead asks of a client that poses as a follower what Kafka asks of a broker.
func (c *conn) findToRead(view *partition.View, request *kmsg.FetchRequest, name string, id metadata.TopicID) (*partition.Topic, error) {
	byID, replica := request.Version >= 13, request.ReplicaID
	if request.Version >= 15 {
		replica = request.ReplicaState.ID
	}
	if replica < 0 {
		return c.findFor(topicRead, view, name, id, byID)
	}
	if !c.may(clusterAction, acl.ClusterName) {
		return nil, kerr.TopicAuthorizationFailed
	}
	return view.Find(name, id, byID)
}
