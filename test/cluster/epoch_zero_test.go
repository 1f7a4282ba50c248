//go:build linux

package cluster

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig"
)

func TestACommitWithLeaderEpochZeroResumesAtItsOffset(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	tp := c.create("t", 1, nil)
	expectResume := func(group string, offset int64) {
		t.Helper()
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: tp.name, At: offset, LeaderEpoch: 0})
		eventually(t, "the offset is committed", func() error { return kadm.NewClient(c.client()).CommitAllOffsets(t.Context(), group, offsets) })
		consumer := c.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(tp.name), kgo.DisableAutoCommit())
		defer consumer.Close()
		ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
		defer cancel()
		fetches := consumer.PollFetches(ctx)
		must(t, fetches.Err())
		if got := fetches.Records()[0].Offset; got != offset {
			t.Errorf("group %s resumes at offset %d, want %d", group, got, offset)
		}
	}
	fill := func() {
		for range 10 {
			tp.store(plain(nil))
		}
	}
	fill()
	expectResume("new", 6)
	c.stop(1)
	c.run(1)
	fill()
	expectResume("stored", 16)
}
