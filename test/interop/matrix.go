package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"millrace/test/rig"
)

// RunMatrix has each client write the samples with each of its codecs, and each client read all
// of that, before and after a kill -9 of the broker. A writer gets a topic, with a partition per
// codec. It returns the records that each partition holds.
func RunMatrix(t *testing.T, b *rig.Broker, clients []Client) map[Partition][]Record {
	m := &matrix{broker: b, written: map[Partition][]Record{}}
	for _, c := range clients {
		t.Run("write/"+c.Name, func(t *testing.T) { m.write(t, c) })
	}
	if len(m.partitions) == 0 {
		t.Fatal("no client wrote anything")
	}
	readers := slices.DeleteFunc(slices.Clone(clients), func(c Client) bool { return c.Read == nil })
	for _, c := range readers {
		t.Run("read/"+c.Name, func(t *testing.T) { m.read(t, c) })
	}
	CrashAndRestart(t, b)
	for _, c := range readers {
		t.Run("read after kill -9/"+c.Name, func(t *testing.T) { m.read(t, c) })
	}
	return m.written
}

type matrix struct {
	broker     *rig.Broker
	partitions []Partition
	written    map[Partition][]Record
}

func (m *matrix) write(t *testing.T, c Client) {
	topic := "from-" + c.Name
	CreateTopic(t, m.broker, topic, len(c.Codecs))
	loads := make([]Load, len(c.Codecs))
	for i, codec := range c.Codecs {
		loads[i] = Load{Partition: Partition{topic, int32(i)}, Codec: codec}
		for _, batch := range samples(fmt.Sprintf("%s/%s", c.Name, codec)) {
			loads[i].Batches = append(loads[i].Batches, limited(batch, c.WriteLimits))
		}
	}
	rig.Must(t, c.Write(Context(t), m.broker.Addr, loads))
	for _, load := range loads {
		records := slices.Concat(load.Batches...)
		m.checkCodec(t, load, len(records))
		m.learnTimestamps(t, load.Partition, records)
		m.partitions = append(m.partitions, load.Partition)
		m.written[load.Partition] = records
	}
}

// checkCodec looks at the batches as stored. A client that finds the broker's version ranges
// lacking sends them uncompressed and says nothing, as librdkafka does.
func (m *matrix) checkCodec(t *testing.T, load Load, wantRecords int) {
	batches, err := storedBatches(Context(t), Connect(t, m.broker), load.Partition)
	if err != nil {
		t.Fatalf("%s: fetch the stored batches: %v", load.Codec, err)
	}
	records := 0
	for _, batch := range batches {
		records += int(batch.NumRecords)
		if got := int(batch.Attributes & codecMask); got != load.Codec.number() {
			t.Errorf("%s: the batch at offset %d has codec %d, want %d",
				load.Codec, batch.FirstOffset, got, load.Codec.number())
		}
	}
	if records != wantRecords {
		t.Fatalf("%s: the stored batches hold %d records, want %d", load.Codec, records, wantRecords)
	}
}

// learnTimestamps fills in the times that a client chose itself, so that all readers must agree
// on them and a restart must keep them.
func (m *matrix) learnTimestamps(t *testing.T, p Partition, records []Record) {
	if records[0].TimestampMillis != unstamped {
		return
	}
	fetched, err := FranzGo.Read(Context(t), m.broker.Addr, []Partition{p})
	if err != nil || len(fetched) != len(records) {
		t.Fatalf("%v: read %d of %d records for their timestamps: %v", p, len(fetched), len(records), err)
	}
	for i, f := range fetched {
		records[i].TimestampMillis = f.TimestampMillis
	}
}

func (m *matrix) read(t *testing.T, c Client) {
	fetched, err := c.Read(Context(t), m.broker.Addr, m.partitions)
	rig.Must(t, err)
	got := map[Partition][]Fetched{}
	for _, f := range fetched {
		got[f.Partition] = append(got[f.Partition], f)
	}
	for _, p := range m.partitions {
		if err := compare(got[p], limited(m.written[p], c.ReadLimits)); err != nil {
			t.Errorf("%s, partition %d: %v", p.Topic, p.Index, err)
		}
	}
}

// compare reports the first way in which got is not want, at offsets counted from zero.
func compare(got []Fetched, want []Record) error {
	for i, f := range got[:min(len(got), len(want))] {
		if f.Offset != int64(i) {
			return fmt.Errorf("record %d has offset %d", i, f.Offset)
		}
		if !f.equal(want[i]) {
			return fmt.Errorf("offset %d differs (-want +got):\n%s", i, cmp.Diff(want[i], f.Record))
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("read %d records, want %d", len(got), len(want))
	}
	return nil
}
