package kafkadir

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/protocol/batch"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a Kafka log directory that a test writes.
type node struct {
	testing.TB
	path string
}

// newNode has stopped cleanly, and has the metadata records if any are given.
func newNode(t testing.TB, id int, records ...[]byte) node {
	n := node{t, t.TempDir()}
	n.put("meta.properties", fmt.Appendf(nil, "#\nversion=1\ncluster.id=one\nnode.id=%d\n", id))
	n.put(".kafka_cleanshutdown", nil)
	if records != nil {
		n.segment(metadataLog, 0, values(0, records...))
	}
	return n
}

func (n node) put(name string, content []byte) {
	must(n, os.MkdirAll(filepath.Dir(filepath.Join(n.path, name)), 0o700))
	must(n, os.WriteFile(filepath.Join(n.path, name), content, 0o600))
}

func (n node) remove(name string) { must(n, os.RemoveAll(filepath.Join(n.path, name))) }

func (n node) segment(dir string, base int, batches ...[]byte) {
	n.put(fmt.Sprintf("%s/%020d.log", dir, base), slices.Concat(batches...))
}

func (n node) identify(dir string, id [16]byte) {
	n.put(dir+"/partition.metadata", []byte("version: 0\ntopic_id: "+base64.RawURLEncoding.EncodeToString(id[:])))
}

func (n node) checkpoint(name, line string) {
	n.put(name+"-offset-checkpoint", []byte("0\n1\n"+line+"\n"))
}

func (n node) snapshot(end int, records ...[]byte) {
	n.put(fmt.Sprintf("%s/%020d-%010d.checkpoint", metadataLog, end, 1), slices.Concat(values(0, records...), footer(len(records))))
}

func footer(offset int) []byte {
	b := keyed(offset, -1, snapshotFooter, []byte{0, 0, 0})
	b[22] |= 0x20
	binary.BigEndian.PutUint32(b[17:], batch.UpdateChecksum(0, b[batch.ChecksumStart:]))
	return b
}

func stamped(b batch.Batch, offset int) []byte {
	b.Stamp(batch.Offset(offset), 0)
	return b
}

func values(offset int, all ...[]byte) []byte {
	var builder batch.Builder
	for _, value := range all {
		builder.Add(nil, value)
	}
	b, _ := builder.Finish(time.Now().UnixMilli())
	return stamped(b, offset)
}

// pair is a batch of two records, whose values are their offsets.
func pair(offset int) []byte {
	return values(offset, fmt.Append(nil, offset), fmt.Append(nil, offset+1))
}

// keyed is a batch of one record, in a transaction if it has a producer.
func keyed(offset int, producerID int64, key, value []byte) []byte {
	var builder batch.Builder
	builder.Add(key, value)
	if producerID >= 0 {
		b, _ := builder.FinishInTransaction(producerID, 0, time.Now().UnixMilli())
		return stamped(b, offset)
	}
	b, _ := builder.Finish(time.Now().UnixMilli())
	return stamped(b, offset)
}

func marker(offset int, producerID int64, commit bool) []byte {
	b, _ := batch.Marker{Commit: commit, CoordinatorEpoch: leaderEpoch}.Batch(producerID, 0, time.Now().UnixMilli(), false)
	return stamped(b, offset)
}

// The fields of metadata records.

func text(s string) []byte { return kbin.AppendCompactString(nil, s) }

func number(n int32) []byte { return kbin.AppendInt32(nil, n) }

func nodeList(ids ...int32) []byte {
	list := kbin.AppendCompactArrayLen(nil, len(ids))
	for _, id := range ids {
		list = kbin.AppendInt32(list, id)
	}
	return list
}

func idOf(name string) (id [16]byte) {
	copy(id[:], name)
	return id
}

func uuid(name string) []byte { return kbin.AppendUuid(nil, idOf(name)) }

func encode(kind byte, fields ...[]byte) []byte {
	return slices.Concat([]byte{1, kind, 0}, slices.Concat(fields...), []byte{0})
}

// leaderEpoch is every partition's, and is above that of any batch.
const leaderEpoch = 7

func newTopic(name string) []byte { return encode(topicRecord, text(name), uuid(name)) }

// newPartition is led by its first replica, and all are in sync.
func newPartition(name string, index int32, replicas ...int32) []byte {
	return encode(partitionRecord, number(index), uuid(name), nodeList(replicas...), nodeList(replicas...), nodeList(), nodeList(),
		number(replicas[0]), number(leaderEpoch), number(0))
}

func change(name string, tag byte, field []byte) []byte {
	return slices.Concat([]byte{1, partitionChangeRecord, 0}, number(0), uuid(name), []byte{1, tag, byte(len(field))}, field)
}

func setting(kind byte, of, name, value string) []byte {
	return encode(configRecord, []byte{kind}, text(of), text(name), text(value))
}

// orders is a node whose topic has the offsets 0 to 7, in two segments.
func orders(t testing.TB, more ...[]byte) node {
	n := newNode(t, 1, append([][]byte{newTopic("orders"), newPartition("orders", 0, 1)}, more...)...)
	n.identify("orders-0", idOf("orders"))
	n.segment("orders-0", 0, pair(0), pair(2))
	n.segment("orders-0", 4, pair(4), pair(6))
	return n
}
