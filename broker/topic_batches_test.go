package broker

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/broker/topicadmin"
)

func TestTopicsOfOneRequestShareCommandsAndKeepTheirOwnResults(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.MaxPartitions = 22 })
	l.create("taken", 1)
	names := []string{"taken", "a.b", "a_b", "bad name"}
	for i := range 21 {
		names = append(names, fmt.Sprint("t", i))
	}
	commands := func() int64 { return int64(l.cluster.Controller.Replica().Status().End) }

	before := commands()
	created, err := l.admin.CreateTopics(l.ctx, 1, 1, nil, names...)
	must(t, err)
	refusals := map[string]error{
		"taken": kerr.TopicAlreadyExists, "a_b": kerr.InvalidTopicException, "bad name": kerr.InvalidTopicException, "t20": kerr.PolicyViolation,
	}
	for _, name := range names {
		if err := created[name].Err; !errors.Is(err, refusals[name]) {
			t.Errorf("creating %q gives %v, want %v", name, err, refusals[name])
		}
	}
	if n := commands() - before; n != 1 {
		t.Errorf("creation took %d commands", n)
	}
	l.write("t19", "kept")
	l.expect("t19", "kept")

	before = commands()
	deleted, err := l.admin.DeleteTopics(l.ctx, names[4:]...)
	must(t, err)
	for name, reply := range deleted {
		if (reply.Err != nil) != (name == "t20") {
			t.Errorf("deleting %q gives %v", name, reply.Err)
		}
	}
	if n, left := commands()-before, len(l.cluster.State().Topics); n > 5 || left != 2 { // the node reports its removals too
		t.Errorf("deletion took %d commands and left %d topics", n, left)
	}
}

func TestRefusedBatchChangesNothing(t *testing.T) {
	t.Parallel()
	r := run(t, testOptions(t.TempDir()))
	r.create("t", 1)
	state := r.cluster.State()
	entries := []*topicadmin.Deletion{{Topic: state.Topics["t"]}, {Topic: &metadata.Topic{Name: "gone", ID: metadata.TopicID{1}}}}
	if !r.topics.DeleteBatch(r.ctx, entries) || r.cluster.State().Topics["t"] == nil {
		t.Error("a batch that names a deleted topic was not refused whole")
	}
}
