package console

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func TestThePagesAndTheMetricAgreeOnLag(t *testing.T) {
	t.Parallel()
	s := start(t, 1, nil)
	for topic, partitions := range map[string]int{"wide": 3, "trimmed": 1, "grown": 1} {
		s.create(topic, int32(partitions), 1)
		s.fill(topic, partitions, 1000*partitions)
	}
	s.commit("one-of-three", "wide", 1000)
	s.commit("past-the-end", "wide", 1001, 0, 0)

	s.commit("overtaken", "trimmed", 100)
	var before kadm.Offsets
	before.AddOffset("trimmed", 0, 900, -1)
	_, err := s.admin.DeleteRecords(s.ctx, before)
	must(t, err)

	s.commit("outgrown", "grown", 1000)
	_, err = s.admin.UpdatePartitions(s.ctx, 2, "grown")
	must(t, err)
	must(t, s.connect(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(s.ctx, record("grown", 1, "k", "v")).FirstErr())

	member := s.connect(kgo.ConsumeTopics("wide"), kgo.ConsumerGroup("never-commits"), kgo.DisableAutoCommit())
	must(t, member.PollRecords(s.ctx, 1).Err())

	const unknown = -1
	v := s.visit(1)
	samples := v.scrape()
	for _, c := range []struct {
		group, topic string
		lag          int
	}{
		{"one-of-three", "wide", 2000},
		{"overtaken", "trimmed", 100},
		{"outgrown", "grown", 1},
		{"never-commits", "wide", 3000},
		{"past-the-end", "wide", unknown},
	} {
		for _, path := range []string{"/api/group?group=", "/api/groups?q=", "/api/groups?sort=lag&q="} {
			v.expect(path+c.group, "", http.StatusOK, fmt.Sprintf(`"topics":[%q],"lag":%d`, c.topic, c.lag))
		}
		got, found := samples[fmt.Sprintf("millrace_group_lag{group=%q,topic=%q}", c.group, c.topic)]
		if found != (c.lag != unknown) || found && got != float64(c.lag) {
			t.Errorf("the metric of %s is %v (%t), want %d", c.group, got, found, c.lag)
		}
	}
	if samples["millrace_group_lag_complete"] != 0 {
		t.Error("the metric claims to be complete, though a lag is unknown")
	}
}

func TestLagCoversOnlyTheTopicsThatTheUserMayDescribe(t *testing.T) {
	t.Parallel()
	s := startSecured(t, 1)
	for _, topic := range []string{"open", "secret"} {
		s.create(topic, 1, 1)
		s.fill(topic, 1, 4)
	}
	s.commit("team", "open", 1)
	s.allow("reader", kadm.NewACLs().Groups("team").Topics("open").Operations(kadm.OpDescribe))
	member := s.connect(kgo.SASL(plain.Auth{User: "root", Pass: "root"}.AsMechanism()),
		kgo.ConsumeTopics("open", "secret"), kgo.ConsumerGroup("team"), kgo.DisableAutoCommit())
	must(t, member.PollRecords(s.ctx, 1).Err())

	s.visit(1).as("root").await("/api/group?group=team", `"topics":["open","secret"],"lag":7`)
	s.visit(1).as("reader").await("/api/group?group=team", `"topics":["open"],"lag":3`)
}
