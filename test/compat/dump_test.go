//go:build compat

package compat

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"millrace/test/interop"
	"millrace/test/rig"
)

var (
	// A record's line goes on to its key and value, which may hold line breaks of their own.
	dumpedRecord = regexp.MustCompile(`(?m)^\| offset: (\d+) `)
	dumpedBatch  = regexp.MustCompile(`(?m)^baseOffset: .* isvalid: (\w+)$`)
	dumpedFile   = regexp.MustCompile(`(?m)^Dumping `)
	// Of the tool's complaints only this one goes to standard output.
	dumpedGarbage = regexp.MustCompile(`Found \d+ invalid bytes.*`)
	// The tool of Kafka 4.4.0 expects every file to begin at offset 0, and says this of Kafka's own
	// later segments too. checkPartitionDump follows the offsets from one file to the next.
	dumpedFalseAlarm = regexp.MustCompile(`Non-consecutive offsets in .*\n +-1 is followed by \d+\n`)
)

// checkDump stops the broker and has Kafka's DumpLogSegments decode the segment files of the
// partitions. Each must hold valid batches and nothing else, with the given number of records at
// offsets counted from zero.
func checkDump(t *testing.T, b *rig.Broker, counts map[interop.Partition]int) {
	t.Helper()
	if err := b.Stop(); err != nil {
		t.Fatal(err)
	}
	var files []string
	for p := range counts {
		files = append(files, segmentFiles(t, b, p)...)
	}
	printed, err := java(t, "org.apache.kafka.tools.DumpLogSegments").run(interop.Context(t), nil,
		"--deep-iteration", "--print-data-log", "--files", strings.Join(files, ","))
	if err != nil {
		t.Fatal(err)
	}
	complaint := dumpedFalseAlarm.ReplaceAllString(printed.stderr, "") + dumpedGarbage.FindString(printed.stdout)
	if complaint != "" {
		t.Errorf("DumpLogSegments complained: %s", complaint)
	}
	dumps := map[string]string{}
	for _, section := range dumpedFile.Split(printed.stdout, -1)[1:] {
		file, dump, _ := strings.Cut(section, "\n")
		dumps[file] = dump
	}
	for p, want := range counts {
		var dump strings.Builder
		for _, file := range segmentFiles(t, b, p) {
			dump.WriteString(dumps[file])
		}
		if err := checkPartitionDump(dump.String(), want); err != nil {
			t.Errorf("%s, partition %d: %v", p.Topic, p.Index, err)
		}
	}
	t.Logf("DumpLogSegments read %d files of %d partitions", len(files), len(counts))
}

func checkPartitionDump(dump string, wantRecords int) error {
	batches := dumpedBatch.FindAllStringSubmatch(dump, -1)
	if len(batches) == 0 {
		return fmt.Errorf("no batch in %.300q", dump)
	}
	for _, batch := range batches {
		if batch[1] != "true" {
			return fmt.Errorf("invalid batch: %s", batch[0])
		}
	}
	records := dumpedRecord.FindAllStringSubmatch(dump, -1)
	for i, record := range records {
		if record[1] != fmt.Sprint(i) {
			return fmt.Errorf("record %d has offset %s", i, record[1])
		}
	}
	if len(records) != wantRecords {
		return fmt.Errorf("%d records, want %d", len(records), wantRecords)
	}
	return nil
}

// segmentFiles lists a partition's .log files in offset order. Kafka names the directory
// TOPIC-N, and Millrace adds a dot and the topic's id.
func segmentFiles(t *testing.T, b *rig.Broker, p interop.Partition) []string {
	t.Helper()
	var files []string
	err := filepath.WalkDir(b.DataDir, func(path string, _ fs.DirEntry, err error) error {
		name, _, _ := strings.Cut(filepath.Base(filepath.Dir(path)), ".")
		if filepath.Ext(path) == ".log" && name == fmt.Sprintf("%s-%d", p.Topic, p.Index) {
			files = append(files, path)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found no segment of %v under %s: %v", p, b.DataDir, err)
	}
	return files
}
