package broker

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/broker/metadata"
)

func TestOffsetsLoadFromACompactedLog(t *testing.T) {
	options := testOptions(t.TempDir())
	options.Config.Groups.Partitions, options.Config.Groups.SegmentBytes = 1, 1<<20
	options.Config.SyncInterval = 20 * time.Millisecond
	must(t, options.Config.Set("log.cleaner.backoff.ms", "20"))
	b := run(t, options)
	_, err := b.admin.CreateTopic(b.ctx, 1, 1, nil, "events")
	must(t, err)
	commit := func(group string, offset int64) {
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: "events", At: offset, LeaderEpoch: -1, Metadata: strings.Repeat("x", 4000)})
		must(t, b.admin.CommitAllOffsets(b.ctx, group, offsets))
	}
	commit("quiet", 7)
	const commits = 600 // two segments and a bit
	for offset := range int64(commits) {
		commit("busy", offset)
	}
	for l := b.cluster.View().Topic(metadata.OffsetsTopic).Local[0].Replica.Log(); l.Size() > 2<<20; time.Sleep(5 * time.Millisecond) {
		must(t, b.ctx.Err())
	}
	must(t, b.Close())

	b = run(t, options)
	for group, want := range map[string]int64{"quiet": 7, "busy": commits - 1} {
		offsets, err := b.admin.FetchOffsets(b.ctx, group)
		must(t, err)
		if got, _ := offsets.Lookup("events", 0); got.At != want {
			t.Errorf("group %s is at offset %d, want %d", group, got.At, want)
		}
	}
}
