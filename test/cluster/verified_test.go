//go:build linux

package cluster

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/test/rig"
)

// payments writes three batches, and changes the second on the first nodes while every node is stopped.
func payments(t *testing.T, nodes, damaged int) *topic {
	c := start(t, rig.ClusterOptions{Nodes: nodes})
	tp := c.createOn("t", nil, []int32{1, 2, 3}[:nodes])
	for _, value := range []string{"open", "pay 100", "close"} {
		tp.store(plain([]byte(value)))
	}
	tp.awaitSameReplicas(0, 3)
	all := c.running()
	c.stop(all...)
	for _, node := range all[:damaged] {
		path := tp.glob(node, 0, "*.log")[0]
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.Replace(data, []byte("pay 100"), []byte("pay 900"), 1), 0o600))
	}
	c.run(all...)
	return tp
}

// fetchUnchecked reads as librdkafka does, which checks no checksum.
func (tp *topic) fetchUnchecked(offset int64) ([]byte, error) {
	reply, err := tp.fetch(tp.leader(0), offset, "")
	if bytes.Contains(reply.RecordBatches, []byte("pay 900")) {
		tp.t.Fatal("a damaged record was delivered")
	}
	return reply.RecordBatches, err
}

func (tp *topic) awaitFetched(offset int64, value string) {
	tp.t.Helper()
	eventually(tp.t, "a fetch gives "+value, func() error {
		records, err := tp.fetchUnchecked(offset)
		return unless(bytes.Contains(records, []byte(value)), "it gives %q, %v", records, err)
	})
}

func TestDamagedRecordsAreServedFromASoundReplica(t *testing.T) {
	t.Parallel()
	tp := payments(t, 3, 2)
	tp.awaitPreferredLeaders()
	eventually(t, "the record is served", func() error {
		records, err := tp.fetchUnchecked(1)
		if errors.Is(err, kerr.CorruptMessage) {
			t.Fatal("the consumer was told to give up, though a replica is sound")
		}
		return unless(bytes.Contains(records, []byte("pay 100")), "the answer is %v", err)
	})
}

func TestDamagedRecordsWithNoSoundCopyFailByName(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one node": 1, "three nodes": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := payments(t, nodes, nodes)
			tp.awaitFetched(0, "open")
			eventually(t, "the fetch fails", func() error {
				_, err := tp.fetchUnchecked(1)
				return unless(errors.Is(err, kerr.CorruptMessage), "the answer is %v", err)
			})
			tp.awaitFetched(2, "close")
			output, err := millrace(t, "consume", tp.name, "--brokers", tp.Node(1).Addr)
			named := strings.HasPrefix(output, "open\n") && strings.Contains(output, "partition 0 has damaged records at offset 1")
			must(t, unless(err != nil && named, "consume ends with %v, having printed %q", err, output))
			eventually(t, "a node names the file and the offset", func() error {
				for _, b := range tp.Nodes {
					if strings.Contains(b.Output(), tp.glob(b.ID, 0, "*.log")[0]+" is damaged at byte 72: damaged records from offset 1") {
						return nil
					}
				}
				return errors.New("none has")
			})
		})
	}
}
