package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"

	"millrace/replication/membership"
)

// FuzzFrames reads any stream as a hello and then frames, which must account for its bytes.
func FuzzFrames(f *testing.F) {
	framed := func(kind Kind, head, body []byte) []byte {
		data := binary.BigEndian.AppendUint32(append(make([]byte, 8), byte(kind)), uint32(len(head)))
		return append(append(binary.BigEndian.AppendUint32(data, uint32(len(body))), head...), body...)
	}
	hello, _ := json.Marshal(Hello{
		Versions: membership.Supported, Member: Member{Node: 1, Directory: "a"},
		Refusal: &Refusal{Reason: OtherCluster},
	})
	f.Add(append(framed(kindHello, hello, nil), framed(FirstKind, []byte("head"), []byte("body"))...))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: here\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		l := &link{reader: bufio.NewReader(bytes.NewReader(stream))}
		if _, err := l.receiveHello(); err != nil {
			return
		}
		for {
			got, err := l.receive(1 << 20)
			if err != nil {
				return
			}
			if !bytes.Contains(stream, framed(got.kind, got.head, got.body)[8:]) {
				t.Fatalf("%+v was never sent", got)
			}
			got.buf.Release()
		}
	})
}
