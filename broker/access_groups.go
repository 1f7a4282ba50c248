package broker

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/group"
)

// needsOf is what a request about groups needs of each group, and of each topic that it names.
func needsOf(key kmsg.Key) (ofGroup, ofTopic need) {
	switch key {
	case kmsg.OffsetFetch, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe:
		return groupDescribe, topicDescribe
	case kmsg.DeleteGroups, kmsg.OffsetDelete:
		return groupDelete, topicRead
	case kmsg.ConsumerGroupHeartbeat:
		return groupRead, topicDescribe
	default:
		return groupRead, topicRead
	}
}

func (c *conn) groupCall() group.Call {
	call := group.Call{Now: time.Now(), ClientID: c.request.ClientID(), ClientHost: c.clientHost()}
	if c.authorizer != nil {
		who := c.caller()
		_, ofTopic := needsOf(who.key)
		call.MaySee = func(topic string) bool { return who.holds(topicDescribe, topic) }
		call.MayUse = func(topic string) bool { return who.may(ofTopic, topic) }
	}
	return call
}

// admitGroups returns what the coordinator is to serve, and the reply to the rest. Either may be nil.
func (c *conn) admitGroups(request kmsg.Request) (kmsg.Request, kmsg.Response) {
	if c.authorizer == nil {
		return request, nil
	}
	ofGroup, ofTopic := needsOf(c.request.Key)
	admitted, denied := group.Admit(request, func(id string) bool { return c.may(ofGroup, id) })
	if r, ok := admitted.(*kmsg.ConsumerGroupHeartbeatRequest); ok &&
		slices.ContainsFunc(r.SubscribedTopicNames, func(topic string) bool { return !c.may(ofTopic, topic) }) {
		return nil, group.Deny(r, kerr.TopicAuthorizationFailed.Code)
	}
	return admitted, denied
}

// screenGroups takes out of a reply what its client may not see.
func (c caller) screenGroups(response kmsg.Response) {
	if c.broker.authorizer == nil {
		return
	}
	narrow := func(id string, operations *int32) {
		if *operations > 0 { // the coordinator has reported them all
			*operations = c.operations(acl.Group, id)
		}
	}
	switch r := response.(type) {
	case *kmsg.ListGroupsResponse:
		if !c.holds(clusterDescribe, acl.ClusterName) {
			r.Groups = slices.DeleteFunc(r.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.holds(groupDescribe, g.Group) })
		}
	case *kmsg.DescribeGroupsResponse:
		for i := range r.Groups {
			narrow(r.Groups[i].Group, &r.Groups[i].AuthorizedOperations)
		}
	case *kmsg.ConsumerGroupDescribeResponse:
		for i := range r.Groups {
			// The request names no topic, so this is not audited: every scrape of the lag would add a line.
			group.HideAssignments(&r.Groups[i], func(topic string) bool { return c.holds(topicDescribe, topic) })
			narrow(r.Groups[i].Group, &r.Groups[i].AuthorizedOperations)
		}
	}
}

// auditGroups records the deletions in a reply.
func (c caller) auditGroups(request kmsg.Request, response kmsg.Response) {
	switch r := response.(type) {
	case *kmsg.DeleteGroupsResponse:
		for _, g := range r.Groups {
			c.changed(acl.Group, g.Group, "delete", kerr.ErrorForCode(g.ErrorCode))
		}
	case *kmsg.OffsetDeleteResponse:
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				c.changed(acl.Group, request.(*kmsg.OffsetDeleteRequest).Group,
					fmt.Sprintf("delete the offset of %.249s-%d", t.Topic, p.Partition), kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
}
