package journal

import (
	"encoding/binary"
	"hash/crc32"
	"math"

	"millrace/internal/vfs"
)

// A frame is what one write stores. It begins a block, so that a torn write cannot harm the frame before it.
//
//	frame:  file id (8) | CRC-32C of the rest (4) | length of the records (4) | records | zeros to the end of the block
//	record: position (8) | length of the data (4) | length of the key (2) | key | data
const (
	blockBytes        = vfs.DirectAlignment
	frameHeaderBytes  = 16
	recordHeaderBytes = 14
	// maxFrameBytes bounds the journal's memory, and how long one write keeps the next waiting.
	maxFrameBytes = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fileID is random, and so tells a frame from a user's record that imitates one.
type fileID uint64

// Record says that the file which a key stands for held some bytes at a position.
type Record struct {
	Key      string
	Position int64
	Data     []byte
}

// frame is a frame that is being built.
type frame struct {
	buf  []byte // whole blocks
	used int
}

func newFrame(buf []byte) frame { return frame{buf: buf, used: frameHeaderBytes} }

func (f *frame) empty() bool { return f.used == frameHeaderBytes }

// room is where the data of a record with this key would go.
func (f *frame) room(key string) []byte {
	return f.buf[min(f.used+recordHeaderBytes+len(key), len(f.buf)):]
}

// add completes a record whose data has been put in its room.
func (f *frame) add(key string, position int64, length int) {
	header := f.buf[f.used:]
	binary.BigEndian.PutUint64(header, uint64(position))
	binary.BigEndian.PutUint32(header[8:], uint32(length))
	binary.BigEndian.PutUint16(header[12:], uint16(len(key)))
	copy(header[recordHeaderBytes:], key)
	f.used += recordHeaderBytes + len(key) + length
}

// seal returns the blocks to write.
func (f *frame) seal(id fileID) []byte {
	binary.BigEndian.PutUint64(f.buf, uint64(id))
	binary.BigEndian.PutUint32(f.buf[12:], uint32(f.used-frameHeaderBytes))
	binary.BigEndian.PutUint32(f.buf[8:], crc32.Checksum(f.buf[12:f.used], castagnoli))
	blocks := f.buf[:wholeBlocks(f.used)]
	clear(blocks[f.used:])
	return blocks
}

func wholeBlocks(size int) int { return (size + blockBytes - 1) / blockBytes * blockBytes }

// parseFile returns the records of every intact frame. It looks past a bad block, which is as likely to be the rest of
// an overwritten frame as a torn write.
func parseFile(content []byte, id fileID) (records []Record) {
	for at := 0; at < len(content); {
		body, intact := parseFrame(content[at:], id)
		if intact {
			records = appendRecords(records, body)
		}
		at += wholeBlocks(frameHeaderBytes + len(body))
	}
	return records
}

func parseFrame(data []byte, id fileID) (body []byte, intact bool) {
	if len(data) < frameHeaderBytes || fileID(binary.BigEndian.Uint64(data)) != id {
		return nil, false
	}
	end := frameHeaderBytes + int64(binary.BigEndian.Uint32(data[12:]))
	if end > int64(min(len(data), maxFrameBytes)) || crc32.Checksum(data[12:end], castagnoli) != binary.BigEndian.Uint32(data[8:]) {
		return nil, false
	}
	return data[frameHeaderBytes:end], true
}

func appendRecords(records []Record, body []byte) []Record {
	for len(body) >= recordHeaderBytes {
		position := binary.BigEndian.Uint64(body)
		keyEnd := recordHeaderBytes + int64(binary.BigEndian.Uint16(body[12:]))
		end := keyEnd + int64(binary.BigEndian.Uint32(body[8:]))
		if end > int64(len(body)) || position > math.MaxInt64-maxFrameBytes {
			break
		}
		records = append(records, Record{string(body[recordHeaderBytes:keyEnd]), int64(position), body[keyEnd:end:end]})
		body = body[end:]
	}
	return records
}
