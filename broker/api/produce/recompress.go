package produce

import (
	"fmt"

	"millrace/broker/config"
	"millrace/protocol/batch"
)

// storedCodec is a topic's compression.type. fixed is false if the topic keeps batches as producers send them.
func storedCodec(t *config.Topic) (codec batch.Codec, level int, fixed bool) {
	switch t.Compression {
	case "uncompressed":
		return batch.None, 0, true
	case "gzip":
		return batch.Gzip, t.GzipLevel, true
	case "snappy":
		return batch.Snappy, 0, true
	case "lz4":
		return batch.LZ4, t.LZ4Level, true
	case "zstd":
		return batch.Zstd, t.ZstdLevel, true
	}
	return batch.None, 0, false
}

func needsRecompression(t *config.Topic, h batch.Header) bool {
	codec, _, fixed := storedCodec(t)
	return fixed && codec != h.Codec()
}

// recompress gives an accepted batch its topic's codec. No budget covers the copy, so it is made just before the append.
func recompress(t *config.Topic, data batch.Batch, h batch.Header, maxDecompressed int) (batch.Batch, batch.Header, error) {
	if !needsRecompression(t, h) {
		return data, h, nil
	}
	codec, level, _ := storedCodec(t)
	data, h, err := data.Recompress(h, codec, level, maxDecompressed)
	if err == nil && len(data) > t.MaxMessageBytes {
		err = fmt.Errorf("%w: with compression.type=%s it has %d bytes, and max.message.bytes is %d",
			batch.ErrTooLarge, t.Compression, len(data), t.MaxMessageBytes)
	}
	return data, h, err
}
