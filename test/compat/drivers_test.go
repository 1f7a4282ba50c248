//go:build compat

package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"millrace/test/interop"
)

func javaClient(t *testing.T) interop.Client {
	return driven("java", java(t, "java/Driver.java"), interop.Classic, interop.KIP848)
}

func confluentKafka(t *testing.T) interop.Client {
	return driven("confluent-kafka", python(t, "python/confluent_driver.py"), interop.Classic, interop.KIP848)
}

func kafkaPython(t *testing.T) interop.Client {
	c := driven("kafka-python", python(t, "python/kafka_python_driver.py"), interop.Classic)
	c.WriteLimits = []interop.Limit{interop.NoNullHeaders, interop.NoBareRecords}
	return c
}

func kafkaJS(t *testing.T) interop.Client {
	c := driven("kafkajs", program{
		command: []string{installed(t, "node", "nodejs"), "node/driver.cjs"},
		env:     []string{"NODE_PATH=" + fetched(t, "node/node_modules"), "KAFKAJS_NO_PARTITIONER_WARNING=1"},
	}, interop.Classic)
	c.WriteLimits = []interop.Limit{interop.NoNullHeaders}
	c.Codecs = []interop.Codec{interop.None, interop.Gzip} // the others are third parties' plug-ins
	c.Read = nil                                           // it consumes only as a member of a group
	return c
}

func python(t *testing.T, script string) program {
	return program{command: []string{fetched(t, "python/bin/python"), "-B", script}}
}

// driven is the client behind a driver; the package comment gives the protocol.
func driven(name string, driver program, protocols ...interop.Protocol) interop.Client {
	return interop.Client{
		Name:      name,
		Codecs:    interop.AllCodecs,
		Protocols: protocols,
		Join: func(ctx context.Context, m interop.Membership, got func(int32, int64)) error {
			return driver.member(ctx, got, "join", strings.Join(m.Seeds, ","), m.Group, m.Topic, string(m.Protocol))
		},
		Write: func(ctx context.Context, addr string, loads []interop.Load) error {
			input, err := json.Marshal(loads)
			if err != nil {
				return err
			}
			_, err = driver.run(ctx, input, "write", addr)
			return err
		},
		Read: func(ctx context.Context, addr string, partitions []interop.Partition) ([]interop.Fetched, error) {
			input, err := json.Marshal(partitions)
			if err != nil {
				return nil, err
			}
			printed, err := driver.run(ctx, input, "read", addr)
			if err != nil {
				return nil, err
			}
			return decodeLines[interop.Fetched](printed.stdout)
		},
	}
}

// decodeLines parses one JSON value from each line.
func decodeLines[T any](text string) ([]T, error) {
	var values []T
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			return nil, fmt.Errorf("parse %.200q: %w", line, err)
		}
		values = append(values, value)
	}
	return values, nil
}
