package recordio

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/recordtest"
)

func checkJSONKeeps(t *testing.T, record *kgo.Record) {
	t.Helper()
	var line bytes.Buffer
	if err := output.WriteJSON(&line, toJSON(record)); err != nil {
		t.Fatal(err)
	}
	back, err := ParseJSON(line.Bytes())
	if err != nil || bytes.Count(line.Bytes(), []byte("\n")) != 1 {
		t.Fatalf("%s: %v", &line, err)
	}
	if d := cmp.Diff(recordtest.ContentOf(record), recordtest.ContentOf(back)); d != "" {
		t.Fatalf("%s%s", &line, d)
	}
}

func TestJSONKeepsAnyRecord(t *testing.T) {
	for seed := range 1000 {
		checkJSONKeeps(t, recordtest.AnyRecord.Example(seed))
	}
}

var refusedJSON = map[string]string{
	`hello`:                                  "not JSON",
	`{`:                                      "jq -c",
	`{"value":1} {"value":2}`:                "not JSON",
	`[{"value":1}]`:                          "not an object",
	`{"id":7}`:                               "leave out --json",
	`{"Value":7}`:                            "leave out --json",
	`{"key":"k"}`:                            "tombstone",
	`{"value":1,"value":2}`:                  "twice",
	"{\"value\":\"caf\xe9\"}":                "not UTF-8",
	`{"value":"\ud83d"}`:                     "half of a character",
	`{"value":"\ude00\ud83d"}`:               "half of a character",
	`{"value":1,"headers":{"\ud83d":1}}`:     "half of a character",
	`{"value":{"base64":"!"}}`:               "illegal base64",
	`{"value":{"base64":null}}`:              "not a string",
	`{"value":1,"partition":-1}`:             "partition's number",
	`{"value":1,"timestamp":"2026-01-31"}`:   "not a time",
	`{"value":1,"timestamp":1577923200}`:     "looks like seconds",
	`{"value":1,"timestamp":202612310335}`:   "looks like a date",
	`{"value":1,"timestamp":20261231}`:       "looks like a date",
	`{"value":1,"timestamp":1.5}`:            "not a time",
	`{"value":1,"timestamp":99999999999999}`: "not a time",
	`{"value":1,"headers":["a","b"]}`:        `"NAME"`,
	`{"value":1,"headers":[{"key":"a"}]}`:    `"NAME"`,
	`{"value":1,"headers":"a=b"}`:            `"NAME"`,
}

func TestJSONThatWouldBeMisreadIsRefused(t *testing.T) {
	for line, want := range refusedJSON {
		if _, err := ParseJSON([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}

func FuzzJSONRecord(f *testing.F) {
	for line := range refusedJSON {
		f.Add([]byte(line))
	}
	f.Add([]byte(`{ "key" : "\ud83d\ude00\\ud800", "value":{"a":[1]}, "headers":{"a":null, "a":{"base64":""}},"timestamp":"2026-01-31T09:00:00Z"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		record, err := ParseJSON(line)
		if err != nil {
			return
		}
		record.Partition = max(record.Partition, 0)
		if record.Timestamp.IsZero() {
			record.Timestamp = time.UnixMilli(0)
		}
		checkJSONKeeps(t, record)
	})
}

func FuzzFormat(f *testing.F) {
	for _, format := range []string{`%k\t%v\n`, `%`, `\`, `\x4`, `100%%\xff\0`, `%é`} {
		f.Add(format)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseFormat(text)
		parts, err := ParseFormat(strings.NewReplacer(`\`, `\\`, "%", "%%").Replace(text))
		var printed []byte
		for _, part := range parts {
			printed = new(Printer).appendVerb(append(printed, part.text...), part.verb, nil)
		}
		if err != nil || string(printed) != text {
			t.Fatalf("quoted, %q prints %q (%v)", text, printed, err)
		}
	})
}
