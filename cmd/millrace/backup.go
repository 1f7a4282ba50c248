package main

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/backup"
	"millrace/broker/admin"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name: "backup", ArgsUsage: "DIR",
		Usage: "copy a running cluster into a directory",
		Description: "A later run copies only what is new, and drops what the cluster has dropped. If it is\n" +
			"interrupted, the last complete backup stays valid.\n\n" + examples("millrace backup /mnt/backups/main"),
		Flags:  []cli.Flag{brokersFlag()},
		Action: takeBackup,
	}
}

func backupArgument(c *cli.Context) (string, error) {
	if c.NArg() != 1 || c.Args().First() == "" {
		return "", usagef("name one backup directory; see '%s --help'", c.Command.HelpName)
	}
	return filepath.Abs(c.Args().First())
}

// source is a cluster as a backup sees it.
type source struct {
	client   *client
	mu       sync.Mutex
	operator *operator
}

func (s *source) Ask(request admin.Request) (admin.Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.operator.ask(request)
}

func (s *source) Fetch(ctx context.Context, node admin.NodeID, request *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	for {
		// Over a quota the reply is empty. The library waits for the throttle time before it asks again.
		reply, err := request.RequestWith(ctx, s.client.Broker(int(node)))
		if err != nil || reply.ThrottleMillis == 0 || len(reply.Topics) > 0 {
			return reply, err
		}
	}
}

// maxFetchBytes is the most that the library allows, since one batch may be as large as a broker takes.
const maxFetchBytes = 1 << 30

func takeBackup(c *cli.Context) error {
	dir, err := backupArgument(c)
	if err != nil {
		return err
	}
	o, _, err := operate(c)
	if err != nil {
		return err
	}
	cl, err := connect(c, kgo.BrokerMaxReadBytes(maxFetchBytes))
	if err != nil {
		return err
	}
	defer cl.Close()
	counts, finish := meter("copied")
	m, err := backup.Take(c.Context, dir, &source{client: cl, operator: o}, counts)
	if finish(); err != nil {
		return err
	}
	if m.Caveat != "" {
		notify("warning: %s", m.Caveat)
	}
	return report("Backed up %s to %s, copying %s.", describeBackup(m), dir, humanize.IBytes(uint64(counts.Bytes.Load())))
}

func describeBackup(m *backup.Manifest) string {
	return fmt.Sprintf("%s (%s)", plural(len(m.Partitions), "partition"), humanize.IBytes(uint64(m.Bytes())))
}

// meter shows counts on standard error until finish is called. Quick work shows nothing in a file.
func meter(verb string) (counts *backup.Progress, finish func()) {
	counts = new(backup.Progress)
	return counts, watch(func() (string, int64, int64) {
		done := counts.Done.Load()
		total := max(done, counts.Partitions.Load())
		return fmt.Sprintf("%d of %s, %s %s", done, plural(total, "partition"), humanize.IBytes(uint64(counts.Bytes.Load())), verb), done, total
	})
}
