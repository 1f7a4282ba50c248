package broker

import (
	"encoding/json"
	"strings"
	"testing"
)

// The requests are written out as nodes of cluster version 2 send them, or as version 3 first did. Each call has one Go type for
// sending and receiving, so this also fails if a rename changes what is sent.
func TestCallsBetweenBrokersKeepTheirJSON(t *testing.T) {
	t.Parallel()
	r := run(t, testOptions(t.TempDir()))
	r.create("t", 1)
	r.write("t", "a")
	topic := r.cluster.State().Topics["t"]
	asJSON := func(value any) string {
		data, err := json.Marshal(value)
		must(t, err)
		return string(data)
	}
	fill := strings.NewReplacer("GROUP", topic.Group(0), "TOPIC_ID", asJSON(topic.ID), "SELF", asJSON(r.self))
	for request, wanted := range map[string][]string{
		`{"register":SELF}`:                   {`{}`},
		`{"inspect":{"groups":["GROUP"]}}`:    {`{"reports":[{"group":"GROUP"`, `"health":{"minInSync":1`},
		`{"holdings":["GROUP"],"terms":true}`: {`{"holdings":{"GROUP":{`, `"terms":{"of":`},
		`{"survey":{"topics":["t"]}}`:         {`{"findings":{"topics":{"t":`},
		`{"pause":{"coordinators":[]}}`:       {`{}`},
		`{"access":""}`:                       {`{"access":{"digest":"`},
		`{"partitionLimit":true}`:             {`{"partitionLimit":`},

		`{"handOver":[{"topic":TOPIC_ID,"number":1}]}`:                      {`{"failures":["UNKNOWN_TOPIC_OR_PARTITION`},
		`{"force":[{"group":"unknown","term":1}]}`:                          {`{"failures":["`},
		`{"doubts":{"coordinators":[],"doubts":[{}],"prove":true}}`:         {`{"expected":[false]}`},
		`{"syncs":[{"partition":{"Topic":"t","Number":0},"producerId":1}]}`: {`{"synced":[{"outcome":`, `"epochs":{"leader":1,`},

		// The frame is Metadata v1, for no topics.
		`{"relay":{"who":{"principal":"User:a","host":"::1"},"frame":"AAAADgADAAEAAAAA//8AAAAA"}}`: {`{"frame":"AAAA`},
	} {
		reply, err := r.peers.Answer(r.ctx, []byte(fill.Replace(request)))
		for _, part := range wanted {
			if err != nil || !strings.Contains(string(reply), fill.Replace(part)) {
				t.Errorf("%s gives %s and %v, which lacks %s", request, reply, err, part)
			}
		}
	}
}
