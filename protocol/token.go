package protocol

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
)

// ReadToken reads a SASL message that has a length and no header, as after SaslHandshake v0.
func (r *Reader) ReadToken(maxBytes int) ([]byte, error) {
	var size uint32
	if err := binary.Read(r.source, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if int64(size) > int64(maxBytes) {
		return nil, fmt.Errorf("%w: a SASL message of %d bytes; sasl.server.max.receive.size is %d", ErrMalformed, size, maxBytes)
	}
	token := make([]byte, size)
	_, err := io.ReadFull(r.source, token)
	return token, err
}

// WriteToken answers such a message.
func WriteToken(conn io.Writer, token []byte) error {
	_, err := conn.Write(kbin.AppendBytes(nil, token))
	return err
}
