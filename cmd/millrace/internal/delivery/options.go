package delivery

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
)

// CompressionFlag declares --compression.
func CompressionFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "compression", Aliases: []string{"z"}, Value: "none", Usage: "compress with `CODEC`: none, gzip, snappy, lz4 or zstd",
	}
}

// AcksFlag declares --acks.
func AcksFlag() cli.Flag {
	return &cli.StringFlag{Name: "acks", Value: "all", Usage: "wait for `ACKS`: all, 1 (the leader) or 0 (none, so failures go unseen)"}
}

// BatchBytesFlag declares --batch-bytes.
func BatchBytesFlag() cli.Flag {
	return cmdline.DefaultFlag("batch-bytes", "put at most `N` bytes in a batch; a larger record is sent alone", fmt.Sprint(defaultBatchBytes))
}

// BatchBytes reads --batch-bytes.
func BatchBytes(c *cli.Context) (int32, error) {
	return cmdline.Int[int32](c, "batch-bytes", minBatchBytes, MaxBatchBytes, defaultBatchBytes)
}

// ParseOptions reads --compression and --acks.
func ParseOptions(c *cli.Context) ([]kgo.Opt, error) {
	codec, ok := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[c.String("compression")]
	if !ok {
		return nil, exit.Usagef("--compression is %q; use none, gzip, snappy, lz4 or zstd", c.String("compression"))
	}
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codec),
		kgo.AllowAutoTopicCreation(),
		kgo.MaxBufferedBytes(MaxBatchBytes),
	}
	switch c.String("acks") {
	case "all", "-1":
		// Without this, a record in flight when the broker goes away is waited for without end.
		options = append(options, kgo.AllowIdempotentProduceCancellation())
	case "1":
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	case "0":
		options = append(options, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	default:
		return nil, exit.Usagef("--acks is %q; use all, 1 or 0", c.String("acks"))
	}
	return options, nil
}

const (
	minBatchBytes = 512 // franz-go's minimum
	// MaxBatchBytes is a broker's default limit on a request.
	MaxBatchBytes = 100 << 20
	// defaultBatchBytes is just under a topic's default max.message.bytes.
	defaultBatchBytes = 1_000_000

	// BatchOverhead is at least the bytes that framing adds to a batch of one record.
	BatchOverhead = 128
	// HeaderOverhead is at least the bytes that framing adds to a header.
	HeaderOverhead = 10
)
