package main

import (
	"bufio"
	"io"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A recordPrinter writes one line for each record.
type recordPrinter struct {
	out       *bufio.Writer
	terminal  bool // anything else gets a record's exact bytes
	json      bool
	separator []byte // nil to leave keys out
}

func newRecordPrinter(out io.Writer, terminal, json bool, separator []byte) *recordPrinter {
	return &recordPrinter{out: bufio.NewWriterSize(out, 64<<10), terminal: terminal, json: json, separator: separator}
}

func (p *recordPrinter) print(record *kgo.Record) error {
	if p.json {
		return writeJSON(p.out, toJSON(record))
	}
	line := p.out.AvailableBuffer()
	if p.separator != nil {
		line = append(p.appendField(line, record.Key), p.separator...)
	}
	_, err := p.out.Write(append(p.appendField(line, record.Value), '\n'))
	return err
}

func (p *recordPrinter) appendField(line, field []byte) []byte {
	if p.terminal {
		return append(line, escape(string(field))...)
	}
	return append(line, field...)
}

func (p *recordPrinter) flush() error { return p.out.Flush() }

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	jsonRecord struct {
		Topic     string       `json:"topic"`
		Partition int32        `json:"partition"`
		Offset    int64        `json:"offset"`
		Timestamp int64        `json:"timestamp"` // milliseconds since the Unix epoch
		Key       jsonBytes    `json:"key"`
		Value     jsonBytes    `json:"value"`
		Headers   []jsonHeader `json:"headers"`
	}
	jsonHeader struct {
		Key   jsonBytes `json:"key"`
		Value jsonBytes `json:"value"`
	}
	// jsonBytes is nil, a string, or a jsonBinary for bytes that a JSON string would corrupt.
	jsonBytes  any
	jsonBinary struct {
		Base64 []byte `json:"base64"`
	}
)

func toJSON(record *kgo.Record) jsonRecord {
	headers := make([]jsonHeader, len(record.Headers))
	for i, h := range record.Headers {
		headers[i] = jsonHeader{Key: toJSONBytes([]byte(h.Key)), Value: toJSONBytes(h.Value)}
	}
	return jsonRecord{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp.UnixMilli(),
		Key: toJSONBytes(record.Key), Value: toJSONBytes(record.Value), Headers: headers,
	}
}

func toJSONBytes(field []byte) jsonBytes {
	switch {
	case field == nil:
		return nil
	case utf8.Valid(field):
		return string(field)
	default:
		return jsonBinary{field}
	}
}
