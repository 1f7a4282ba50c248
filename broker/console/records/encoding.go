package records

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/console/webapi"
	"millrace/broker/registry/framing"
	"millrace/broker/registry/readable"
)

// decoding is the schema that a field names, and what came of it. It has either JSON or Why.
type decoding struct {
	admin.SchemaVersion
	ID   int32  `json:"id"`
	Type string `json:"type"`
	JSON *field `json:"json,omitempty"`
	Why  string `json:"why,omitempty"` // the field is shown as it is
}

// recordDecoder serves the scans of one request. After a lookup has failed it makes no more, so that the records are still shown.
type recordDecoder struct {
	mu struct {
		sync.Mutex
		decoder *readable.Decoder
		failure error
		foreign bool // some field would decode with another subject's schema
	}
}

func (a API) newRecordDecoder(anySubject bool) *recordDecoder {
	d := new(recordDecoder)
	d.mu.decoder = readable.NewDecoder(func(ctx context.Context, request admin.SchemaRequest) (reply admin.SchemaReply, err error) {
		if d.mu.failure != nil { // Decode is called under the lock
			return reply, d.mu.failure
		}
		ctx, cancel := context.WithTimeout(ctx, client.NodeTimeout)
		defer cancel()
		reply, d.mu.failure = a.Schemas(ctx, request)
		return reply, d.mu.failure
	}, anySubject)
	return d
}

// decode returns nil for a part that names no schema. It leaves out one of over wholeBytes, whose value could fill the node's memory.
func (d *recordDecoder) decode(ctx context.Context, part framing.Part, r *kgo.Record, size, most int) *decoding {
	if size > wholeBytes {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	decoded, err := d.mu.decoder.Decode(ctx, part, r)
	s := decoded.Schema
	if err != nil || s == nil { // report gives the error
		return nil
	}
	shown := &decoding{SchemaVersion: s.SchemaVersion, ID: s.ID, Type: s.Type, JSON: clip(decoded.JSON, most)}
	if decoded.Misfit != nil {
		shown.Why = decoded.Misfit.Error()
	} else if decoded.Foreign {
		d.mu.foreign, shown.Why = true, fmt.Sprintf("it fits %s, which is not this topic's subject", readable.Title(s))
	}
	return shown
}

func (d *recordDecoder) report(reply *recordsReply) {
	d.mu.Lock()
	defer d.mu.Unlock()
	reply.Foreign = d.mu.foreign
	if d.mu.failure != nil {
		reply.Warnings = append(reply.Warnings,
			fmt.Sprintf("records are shown as they are, since their schemas cannot be looked up: %v", d.mu.failure))
	}
}

// encoding is the schema with which a new record's key or value, which is JSON, is to be encoded.
type encoding struct {
	admin.SchemaVersion
	Message string `json:"message"` // of a Protobuf schema; empty for the first
}

// applySchemas comes before the choice of a partition, which goes by the stored key.
func (a API) applySchemas(ctx context.Context, n *newRecord) error {
	r := &kgo.Record{Key: n.Key, Value: n.Value}
	for _, h := range n.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
	}
	for _, part := range []framing.Part{framing.Key, framing.Value} {
		chosen := n.ValueSchema
		if part == framing.Key {
			chosen = n.KeySchema
		}
		if chosen == nil {
			continue
		}
		reply, err := a.Registry().Get(ctx, chosen.Subject, chosen.Version)
		if err != nil {
			return err
		}
		encoder, err := readable.NewEncoder(part, reply.Schema, chosen.Message)
		if err == nil {
			err = encoder.Encode(r)
		}
		if err != nil {
			return webapi.Failf(http.StatusBadRequest, "%v", err)
		}
	}
	n.Key, n.Value = r.Key, r.Value
	return nil
}
