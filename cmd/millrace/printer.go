package main

import (
	"bufio"
	"cmp"
	"os"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"
)

// A recordPrinter writes each record as a line of JSON, or by a format.
type recordPrinter struct {
	out      *bufio.Writer
	terminal bool         // anything else gets a record's exact bytes
	format   []formatPart // nil for JSON
}

func newRecordPrinter(c *cli.Context, out *os.File) (*recordPrinter, error) {
	p := &recordPrinter{out: bufio.NewWriterSize(out, 64<<10), terminal: isTerminal(out)}
	separator, err := keySeparator(c)
	switch {
	case err != nil:
		return nil, err
	case separator != nil && c.Bool("json"):
		return nil, usagef("--json prints the key already; leave out --key-separator")
	case c.IsSet("format"):
		if p.format, err = parseFormat(c.String("format")); err != nil {
			return nil, usagef("--format: %w", err)
		}
		return p, cmp.Or(exclusive(c, "format", "json"), exclusive(c, "format", "key-separator"))
	case separator != nil:
		p.format = []formatPart{{verb: 'k'}, {string(separator), 'v'}, {text: "\n"}}
	case !c.Bool("json"):
		p.format = []formatPart{{verb: 'v'}, {text: "\n"}}
	}
	return p, nil
}

func (p *recordPrinter) print(record *kgo.Record) error {
	if p.format == nil {
		return writeJSON(p.out, toJSON(record))
	}
	line := p.out.AvailableBuffer()
	for _, part := range p.format {
		line = p.appendVerb(append(line, part.text...), part.verb, record)
	}
	_, err := p.out.Write(line)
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
