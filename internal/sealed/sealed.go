// Package sealed encodes the small records that Millrace stores beside its logs: eight hexadecimal
// digits of CRC-32C, a space, and the JSON that the checksum covers.
package sealed

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash/crc32"
)

// ErrDamaged reports a record that fails its checksum.
var ErrDamaged = errors.New("checksum mismatch")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode adds the checksum. It panics on a type that JSON cannot hold, which is a bug in the caller.
func Encode[T any](record T) []byte {
	body, err := json.Marshal(record)
	if err != nil {
		panic(err)
	}
	data := appendChecksum(make([]byte, 0, 2*crc32.Size+1+len(body)), body)
	return append(append(data, ' '), body...)
}

// Decode verifies the checksum, and parses the JSON.
func Decode[T any](data []byte) (record T, err error) {
	sum, body, _ := bytes.Cut(data, []byte(" "))
	if !bytes.Equal(sum, appendChecksum(nil, body)) {
		return record, ErrDamaged
	}
	err = json.Unmarshal(body, &record)
	return record, err
}

func appendChecksum(data, body []byte) []byte {
	return hex.AppendEncode(data, binary.BigEndian.AppendUint32(nil, crc32.Checksum(body, castagnoli)))
}
