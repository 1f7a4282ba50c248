package admin

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
)

// maxReplyBytes has room for the status of a million partitions.
const maxReplyBytes = 256 << 20

// ErrNotServed says that the port gave no reply, as when it belongs to Apache Kafka or another program.
var ErrNotServed = errors.New("it gave no answer; only Millrace serves this command")

// Call sends one request and waits for its reply. It frames the request itself, since Kafka's client libraries
// refuse to send a key that is not advertised.
func Call(ctx context.Context, conn net.Conn, request Request) (reply Reply, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	const version, correlationID = 0, 1
	frame := kbin.AppendInt16(kbin.AppendInt16(nil, Key.Int16()), version)
	frame = kbin.AppendString(kbin.AppendInt32(frame, correlationID), "millrace")
	if _, err := conn.Write(kbin.AppendBytes(nil, append(frame, body...))); err != nil {
		return reply, err
	}
	var head struct{ Size, CorrelationID int32 }
	var data bytes.Buffer
	err = binary.Read(conn, binary.BigEndian, &head)
	if err == nil && head.CorrelationID == correlationID && head.Size <= maxReplyBytes {
		_, err = io.CopyN(&data, conn, int64(head.Size)-4)
	}
	if ctx.Err() != nil {
		return reply, ctx.Err()
	}
	if err != nil || json.Unmarshal(data.Bytes(), &reply) != nil {
		return reply, ErrNotServed
	}
	return reply, nil
}
