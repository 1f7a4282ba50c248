// Package sealed encodes the small records that Millrace stores beside its logs: eight hexadecimal
// digits of CRC-32C, a space, and the JSON that the checksum covers.
package sealed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// ErrDamaged reports a record that fails its checksum.
var ErrDamaged = errors.New("checksum mismatch")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode seals a record. It panics on a type that JSON cannot hold, which is a bug in the caller.
func Encode[T any](record T) []byte {
	body, err := json.Marshal(record)
	if err != nil {
		panic(err)
	}
	return fmt.Appendf(nil, "%s %s", checksum(body), body)
}

// Decode checks and opens a sealed record.
func Decode[T any](data []byte) (record T, err error) {
	sum, body, _ := bytes.Cut(data, []byte(" "))
	if string(sum) != checksum(body) {
		return record, ErrDamaged
	}
	err = json.Unmarshal(body, &record)
	return record, err
}

func checksum(body []byte) string {
	return fmt.Sprintf("%08x", crc32.Checksum(body, castagnoli))
}
