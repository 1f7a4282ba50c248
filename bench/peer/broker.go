package peer

import (
	"context"
	_ "embed" // for the drivers' sources
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"millrace/bench/host"
	"millrace/bench/stats"
	"millrace/test/rig"
)

//go:embed RocketDriver.java
var rocketDriver []byte

// Broker is RocketMQ or NATS, with a driver that has one topic at a time.
type Broker struct {
	server, driver *Process
	all            []*Process
}

// Shape is the form in which a driver writes.
type Shape struct {
	Partitions, Connections   int
	RecordBytes, BatchRecords int
	InFlight                  int // batches on each connection
}

// Server is the process that stores the records.
func (b *Broker) Server() host.Process { return b.server.ID() }

// Driver is the process that makes the load.
func (b *Broker) Driver() host.Process { return b.driver.ID() }

// Close kills every process.
func (b *Broker) Close() {
	for _, p := range b.all {
		p.Close()
	}
}

func (b *Broker) start(dir, name string, command ...string) (*Process, error) {
	p, err := start(dir, name, strings.HasSuffix(name, "-driver"), command)
	if err != nil {
		b.Close()
		return nil, err
	}
	b.all = append(b.all, p)
	return p, nil
}

// Open leaves the last topic for a new one, and connects the producers.
func (b *Broker) Open(ctx context.Context, s Shape) error {
	words := []string{"open"}
	for _, n := range []int{s.Partitions, s.Connections, s.RecordBytes, s.BatchRecords, s.InFlight} {
		words = append(words, strconv.Itoa(n))
	}
	_, err := b.driver.Ask(ctx, words...)
	if err != nil {
		return fmt.Errorf("%w\n%w", err, b.server.explain(errors.New("its last output follows")))
	}
	return nil
}

// Flood writes as fast as the broker acknowledges, and counts the records.
func (b *Broker) Flood(ctx context.Context, duration time.Duration) (int64, error) {
	return b.count(ctx, "flood", strconv.FormatInt(duration.Milliseconds(), 10))
}

// ReadBack fails unless the records that it has not yet read number just so many.
func (b *Broker) ReadBack(ctx context.Context, records int64) error {
	read, err := b.count(ctx, "read", strconv.FormatInt(records, 10))
	if err == nil && read != records {
		err = fmt.Errorf("read %d records back, but %d were acknowledged", read, records)
	}
	return err
}

// Tail sends single records at a fixed rate, each timed from when it was due until a consumer has
// it. It fails unless all arrive. Only NATS's driver does this.
func (b *Broker) Tail(ctx context.Context, perSecond int, duration time.Duration) (records int64, p stats.Percentiles, err error) {
	answer, err := b.driver.Ask(ctx, "tail", strconv.Itoa(perSecond), strconv.FormatInt(duration.Milliseconds(), 10))
	if err == nil {
		_, err = fmt.Sscan(answer, &records, &p.P50, &p.P99, &p.P999)
	}
	return records, p, err
}

func (b *Broker) count(ctx context.Context, words ...string) (int64, error) {
	answer, err := b.driver.Ask(ctx, words...)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(answer, 10, 64)
}

func cached(names ...string) (string, error) {
	path := filepath.Join(rig.CacheDir(), filepath.Join(names...))
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("the cache has no %s; run scripts/fetch-peers.sh", filepath.Join(names...))
	}
	return path, nil
}

// StartNATS runs a JetStream server that keeps its files in dir.
func StartNATS(dir string) (*Broker, error) {
	server, err := cached("bin", "nats-server")
	if err != nil {
		return nil, err
	}
	driver, err := cached("bin", "nats-driver")
	if err != nil {
		return nil, err
	}
	addrs, err := rig.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	b := &Broker{}
	if b.server, err = b.start(dir, "nats-server", server, "--jetstream", "--store_dir", dir, "--addr", "127.0.0.1", "--port",
		port(addrs[0])); err != nil {
		return nil, err
	}
	b.driver, err = b.start(dir, "nats-driver", driver, addrs[0])
	return b, err
}

// rocketSettings keep to loopback. Beyond that they let a full queue wait, where it would refuse
// requests, and let the read-back take large steps.
const rocketSettings = `brokerName=bench
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
bindAddress=127.0.0.1
namesrvAddr=%s
listenPort=%s
haListenPort=%s
flushDiskType=ASYNC_FLUSH
brokerFastFailureEnable=false
maxTransferCountOnMessageInMemory=1024
maxTransferBytesOnMessageInMemory=4194304
diskMaxUsedSpaceRatio=95
`

// StartRocketMQ runs a name server and a broker that keep their files in dir.
func StartRocketMQ(dir string) (*Broker, error) {
	pom, err := cached("rocketmq", "pom.xml")
	if err != nil {
		return nil, err
	}
	addrs, err := rig.FreeAddrs(3)
	if err != nil {
		return nil, err
	}
	for name, text := range map[string][]byte{
		"names.conf":        fmt.Appendf(nil, "bindAddress=127.0.0.1\nlistenPort=%s\n", port(addrs[0])),
		"broker.conf":       fmt.Appendf(nil, rocketSettings, addrs[0], port(addrs[1]), port(addrs[2])),
		"RocketDriver.java": rocketDriver,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return nil, err
		}
	}
	java := func(arguments ...string) []string {
		return slices.Concat([]string{
			"java", "-cp", filepath.Join(filepath.Dir(pom), "*"), "-Duser.home=" + dir, "-Drocketmq.home.dir=" + dir,
			"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
			"--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
		}, arguments)
	}
	b := &Broker{}
	_, err = b.start(dir, "rocketmq-names", java("-Xmx256m", "-XX:TieredStopAtLevel=1", "org.apache.rocketmq.namesrv.NamesrvStartup",
		"-c", "names.conf")...)
	if err != nil {
		return nil, err
	}
	// The collector's settings are those of runbroker.sh.
	b.server, err = b.start(dir, "rocketmq-broker", java("-Xms2g", "-Xmx2g", "-XX:+UseG1GC", "-XX:G1HeapRegionSize=16m", "-XX:G1ReservePercent=25",
		"-XX:InitiatingHeapOccupancyPercent=30", "-XX:SoftRefLRUPolicyMSPerMB=0", "org.apache.rocketmq.broker.BrokerStartup", "-c", "broker.conf")...)
	if err != nil {
		return nil, err
	}
	b.driver, err = b.start(dir, "rocketmq-driver", java("-Xmx1g", "-XX:+UseParallelGC", "RocketDriver.java", addrs[0])...)
	return b, err
}

func port(addr string) string {
	_, number, _ := net.SplitHostPort(addr) // the rig made it
	return number
}
