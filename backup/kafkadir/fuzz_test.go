package kafkadir

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"millrace/backup"
	"millrace/broker/metadata"
	"millrace/protocol/batch"
)

func FuzzMetadataRecord(f *testing.F) {
	for _, seed := range [][]byte{
		newTopic("a"), newPartition("orders", 1, 1, 2), change("orders", 0, nodeList(1)), setting(topicResource, "orders", "retention.ms", "1"),
		encode(quotaRecord, []byte{2}, text("user"), text("ada"), []byte{0}, text("rate"), make([]byte, 9)), encode(beginRecord),
		encode(aclRecord, uuid("a"), []byte{2}, text("orders"), []byte{3}, text("User:a"), text("*"), []byte{3, 3}),
	} {
		f.Add(seed, encode(endRecord))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		m := newImage()
		for _, value := range [][]byte{newTopic("orders"), newPartition("orders", 0, 1), first, second} {
			if m.apply(value) != nil {
				return
			}
		}
		s := &Source{State: &metadata.State{Topics: map[string]*metadata.Topic{}}, partitions: map[string]*partition{}, dirs: []*logDir{{node: 1}}}
		if s.takeTopics(m) != nil {
			return
		}
		s.chooseReplicas()
		s.takeSettings(m, 1)
		s.takeAccess(m)
		for name, taken := range s.State.Topics {
			if metadata.CheckName(name) != nil || len(taken.Partitions) == 0 {
				t.Errorf("took the topic %+v", taken)
			}
		}
	})
}

// FuzzSegment checks that what is passed on is sound and in order, and that no offset goes without a word.
func FuzzSegment(f *testing.F) {
	key, value := commit("g", 1)
	f.Add(slices.Concat(pair(0), pair(2), make([]byte, 20)), false)
	f.Add(slices.Concat(oldMessage(0), pair(1), pair(3)[:70]), false)
	f.Add(slices.Concat(keyed(0, 1, key, value), marker(1, 1, true)), true)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, groups bool) {
		must(t, os.WriteFile(filepath.Join(dir, "00000000000000000000.log"), data, 0o600))
		p := partition{assignment: new(assignment), topic: new(metadata.Topic), copies: []replica{{&logDir{clean: true}, dir}}}
		if groups {
			p.topic.Name = metadata.OffsetsTopic
		}
		next, gaps := batch.Offset(0), false
		c, err := p.read(false, new(backup.Progress), func(b batch.Batch, _ batch.Header) error {
			h, err := b.Verify()
			if h.BaseOffset < next {
				t.Errorf("offset %d follows %d", h.BaseOffset, next)
			}
			next, gaps = h.NextOffset(), gaps || h.BaseOffset > next
			return err
		})
		must(t, err)
		if c.end < next || (gaps || c.end > next) && len(c.found) == 0 {
			t.Errorf("the batches end at %d and the log at %d, with the findings %v", next, c.end, c.found)
		}
	})
}

func FuzzTextFiles(f *testing.F) {
	f.Add("0\n1\norders 0 5\n")
	f.Add("version=1\ncluster.id=one\nnode.id=1\n")
	f.Add("version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAQ")
	f.Fuzz(func(t *testing.T, content string) {
		offsets, _ := parseCheckpoint(content)
		for name, offset := range offsets {
			if offset > maxOffset {
				t.Errorf("%s is at %d", name, offset)
			}
		}
		if cluster, _, err := parseIdentity([]byte(content)); err == nil && cluster == "" {
			t.Error("a directory belongs to no cluster")
		}
		if id, ok := parseTopicID(content); !ok && id != (metadata.TopicID{}) {
			t.Errorf("a refused file gave the id %x", id)
		}
	})
}
