package protocol

import (
	"bytes"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func readFrame(frame []byte) (Request, error) {
	return next(NewReader(bytes.NewReader(frame), len(frame)))
}

// populate gives every array two entries, and every struct a tagged field that nobody knows.
func populate(v reflect.Value) {
	switch value := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		value.Set(99, []byte("tag"))
		return
	case *[]byte:
		*value = []byte("bytes")
		return
	case *string:
		*value = "string"
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(newDefault(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		populate(appendDefault(v))
		populate(appendDefault(v))
	case reflect.Struct:
		for _, value := range v.Fields() {
			populate(value)
		}
	default: // a number takes the same room whatever its value
	}
}

// contentsOf is what a decoded request holds.
func contentsOf(v reflect.Value, c *Contents) {
	switch value := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		value.Each(func(_ uint32, data []byte) { c.Entries, c.StringBytes = c.Entries+1, c.StringBytes+len(data) })
		return
	case *[]byte:
		c.OpaqueBytes += len(*value)
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		c.StringBytes += v.Len()
	case kind == reflect.Pointer && !v.IsNil():
		contentsOf(v.Elem(), c)
	case kind == reflect.Slice:
		for i := range v.Len() {
			c.Entries++
			contentsOf(v.Index(i), c)
		}
	case kind == reflect.Struct:
		for _, value := range v.Fields() {
			contentsOf(value, c)
		}
	}
}

// clientRequests has every version of every request that a client may send, with every field set.
func clientRequests() (all []kmsg.Request) {
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		if key.Request() == nil || betweenControllers(key) {
			continue
		}
		for version := range key.Request().MaxVersion() + 1 {
			request := key.Request()
			populate(reflect.ValueOf(request).Elem())
			request.SetVersion(version)
			all = append(all, request)
		}
	}
	return all
}

// betweenControllers are requests that no broker here serves, and that have a header of their own or arrays inside
// tagged fields, which Measure does not look into.
func betweenControllers(key kmsg.Key) bool {
	return key == kmsg.ControlledShutdown || key == kmsg.BrokerHeartbeat || key == kmsg.UpdateMetadata
}

func TestMeasureFindsWhatDecodeAllocates(t *testing.T) {
	for _, request := range clientRequests() {
		r, err := readFrame(frameOf(request))
		must(t, err)
		got, err := r.Measure(math.MaxInt)
		must(t, err)
		decoded, err := r.Decode()
		must(t, err)
		var want Contents
		contentsOf(reflect.ValueOf(decoded).Elem(), &want)
		knownTags := r.Key == kmsg.Fetch && r.Version >= 12 || r.Key == kmsg.FetchSnapshot // kmsg keeps those as fields
		if knownTags && got.Entries >= want.Entries && got.StringBytes >= want.StringBytes {
			continue
		}
		if got != want {
			t.Errorf("%s v%d: measured %+v, and decoded %+v", r.Key.Name(), r.Version, got, want)
		}
	}
}

// FuzzMeasure holds Measure to be no less than what Decode gives, and Refusal to take whatever Decode does.
func FuzzMeasure(f *testing.F) {
	for _, request := range clientRequests() {
		if request.GetVersion() == 0 || request.GetVersion() == request.MaxVersion() {
			f.Add(frameOf(request)[4:])
		}
	}
	f.Add([]byte("\x75\x30\x00\x00\x00\x00\x00\x01\xff\xff" + `{"a":["\"",{}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		r, err := readFrame(sized(append(make([]byte, 4), body...)))
		if err != nil || betweenControllers(r.Key) {
			return
		}
		_, _ = r.MeasureJSON()
		if layoutOf(r.Key, r.Version) == nil {
			return
		}
		got, measureErr := r.Measure(math.MaxInt)
		_, refusalErr := r.Refusal(1, "")
		decoded, err := r.Decode()
		if err != nil {
			return
		}
		var want Contents
		contentsOf(reflect.ValueOf(decoded).Elem(), &want)
		if measureErr != nil || refusalErr != nil || got.Entries < want.Entries || got.OpaqueBytes < want.OpaqueBytes {
			t.Errorf("measured %+v (%v), decoded %+v, and the refusal gives %v", got, measureErr, want, refusalErr)
		}
	})
}

func TestMeasureAllocatesNothing(t *testing.T) {
	r, err := readFrame(frameOf(produceRequest(9, []byte("records"))))
	if n := testing.AllocsPerRun(10, func() { _, err = r.Measure(math.MaxInt) }); err != nil || n != 0 {
		t.Errorf("%v allocations, %v", n, err)
	}
}

func TestMeasureJSON(t *testing.T) {
	for body, want := range map[string]Contents{
		`{"status":true}`:            {StringBytes: 6},
		`{"a":["x,[","\":",null]}`:   {Entries: 3, StringBytes: 7},
		`{"a":[{"b":1,"c":"\\"},0]}`: {Entries: 2, StringBytes: 5},
	} {
		r, err := readFrame(sized([]byte("....\x75\x30\x00\x00\x00\x00\x00\x01\xff\xff" + body)))
		must(t, err)
		if got, err := r.MeasureJSON(); err != nil || got != want {
			t.Errorf("%s: got %+v and %v, want %+v", body, got, err, want)
		}
	}
}

func TestRefusalOfAHugeRequestAllocatesLittle(t *testing.T) {
	for _, c := range []struct {
		groups   []string
		repeated int
	}{
		{make([]string, 2_000_000), refusedEntries},
		{[]string{strings.Repeat("x", 20<<20)}, 1},
	} {
		r, err := readFrame(frameOf(&kmsg.DescribeGroupsRequest{Version: 5, Groups: c.groups}))
		must(t, err)
		var response kmsg.Response
		allocated := allocatedBy(func() { response, err = r.Refusal(42, "too large") })
		must(t, err)
		groups := response.(*kmsg.DescribeGroupsResponse).Groups
		if len(groups) != c.repeated || groups[0].ErrorCode != 42 || allocated > 16<<20 { // decoding either would take 20 MiB or more
			t.Errorf("%d groups are refused with code %d, in %d bytes", len(groups), groups[0].ErrorCode, allocated)
		}
	}
}

// lengthen gives the first array that it finds, at the given depth, more entries than a refusal repeats.
func lengthen(v reflect.Value, depth int) {
	for _, field := range v.Fields() {
		if field.Kind() != reflect.Slice || field.Type().Elem().Kind() == reflect.Uint8 {
			continue
		}
		if depth == 0 {
			field.Set(reflect.MakeSlice(field.Type(), 2*refusedEntries, 2*refusedEntries))
		} else if field.Index(0).Kind() == reflect.Struct {
			lengthen(field.Index(0), depth-1)
		}
		return
	}
}

func TestRequestPastTheLimitIsNotReadToItsEnd(t *testing.T) {
	for _, request := range []kmsg.Request{
		&kmsg.FetchRequest{Version: 11}, &kmsg.FetchRequest{Version: 18},
		&kmsg.DescribeTopicPartitionsRequest{}, &kmsg.OffsetCommitRequest{Version: 9},
	} {
		for depth := range 2 {
			version := request.GetVersion()
			populate(reflect.ValueOf(request).Elem())
			request.SetVersion(version)
			lengthen(reflect.ValueOf(request).Elem(), depth)
			frame := frameOf(request)
			r, err := readFrame(sized(frame[:len(frame)-1])) // reading to its end would fail
			must(t, err)
			contents, measureErr := r.Measure(100)
			_, err = r.Refusal(42, "too large")
			if contents.Entries != 101 || measureErr != nil || err != nil {
				t.Errorf("%T v%d: measured %+v (%v), and the refusal gives %v", request, version, contents, measureErr, err)
			}
		}
	}
}

func TestMeasureCountsTheTagsInsideAFetchsReplicaState(t *testing.T) {
	const tags = 50_000
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaState.ID = 17, 1
	for key := range uint32(tags) {
		request.ReplicaState.UnknownTags.Set(key, nil)
	}
	r, err := readFrame(frameOf(request))
	must(t, err)
	got, err := r.Measure(math.MaxInt)
	must(t, err)
	if got.Entries < tags {
		t.Errorf("measured %+v for %d tagged fields, which Decode keeps in %d bytes", got, tags, allocatedBy(func() { _, _ = r.Decode() }))
	}
}
