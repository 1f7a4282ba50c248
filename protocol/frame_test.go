package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const testMaxBytes = 100 << 20

func frameOf(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("tester")).AppendRequest(nil, request, 42)
}

// sized sets a frame's length prefix to its length.
func sized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func next(r *Reader) (Request, error) {
	h, err := r.ReadHeader()
	if err != nil {
		return Request{}, err
	}
	return r.ReadBody(h)
}

// decode leaves the frame to the garbage collector, because the message points into it.
func decode(frame []byte) (kmsg.Request, error) {
	request, err := next(NewReader(bytes.NewReader(frame), testMaxBytes))
	if err != nil {
		return nil, err
	}
	if _, err := request.Measure(math.MaxInt); err != nil {
		return nil, err
	}
	return request.Decode()
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestPipelinedFramesArriveWholeHoweverTheyAreSplit(t *testing.T) {
	_, data := randomFile(t, 5*bufferBytes)
	var frames [][]byte
	for _, size := range []int{0, bufferBytes, 5 * bufferBytes, 10} {
		frames = append(frames, frameOf(produceRequest(9, data[:size])))
	}
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		r := NewReader(split(bytes.NewReader(bytes.Join(frames, nil))), len(frames[2])-4)
		for _, frame := range frames {
			request, err := next(r)
			must(t, err)
			if want := (Header{len(frame) - 4, kmsg.Produce, 9, 42}); request.Header != want || request.ClientID() != "tester" {
				t.Fatalf("got %+v from %q, want %+v", request.Header, request.ClientID(), want)
			}
			if !bytes.Equal(request.frame.Bytes, frame[4+fixedHeaderSize:]) {
				t.Fatalf("a frame of %d bytes has changed", len(frame))
			}
			request.Release()
		}
		if _, err := r.ReadHeader(); !errors.Is(err, io.EOF) {
			t.Errorf("the end of the stream gives %v", err)
		}
	}
}

func TestMalformedFramesAreNamed(t *testing.T) {
	for name, c := range map[string]struct{ frame, hint string }{
		"negative size":       {"\xff\xff\xff\xff", "-1 bytes"},
		"too small":           {"\x00\x00\x00\x07", "7 bytes"},
		"one byte too large":  {"\x06\x40\x00\x01", "socket.request.max.bytes"},
		"HTTP":                {"GET / HTTP/1.1\r\n", "HTTP"},
		"TLS":                 {"\x16\x03\x01\x02\x00", "TLS"},
		"unknown key":         {"\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x00\xff\xff", "unknown API key"},
		"no client id":        {"\x00\x00\x00\x08\x00\x12\x00\x00\x00\x00\x00\x00", "ApiVersions v0"},
		"overlong client id":  {"\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x00\x7f\xff", "ApiVersions v0"},
		"endless header tags": {"\x00\x00\x00\x0f\x00\x12\x00\x03\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\x0f", "ApiVersions v3"},
	} {
		if _, err := decode([]byte(c.frame)); !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), c.hint) {
			t.Errorf("%s: got %v, want a mention of %q", name, err, c.hint)
		}
	}
}

func TestHeaderTagsAreSkipped(t *testing.T) {
	header := "....\x00\x12\x00\x03\x00\x00\x00\x00\xff\xff" + "\x02\x00\x01a\x05\x02bc"
	want := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "name"}
	got, err := decode(sized(want.AppendTo([]byte(header))))
	must(t, err)
	if name := got.(*kmsg.ApiVersionsRequest).ClientSoftwareName; name != "name" {
		t.Errorf("the client's name is %q", name)
	}
}

func TestResponseHeaderHasTagsUnlessOldOrApiVersions(t *testing.T) {
	for response, header := range map[kmsg.Response]string{
		&kmsg.MetadataResponse{Version: 8}:                                            "....\x00\x00\x00\x2a",
		&kmsg.MetadataResponse{Version: 9, ClusterID: new(strings.Repeat("c", 9000))}: "....\x00\x00\x00\x2a\x00",
		&kmsg.ApiVersionsResponse{Version: 3}:                                         "....\x00\x00\x00\x2a",
	} {
		var got bytes.Buffer
		got.Write(AppendResponse([]byte("earlier"), 42, response)[len("earlier"):])
		if !bytes.Equal(got.Bytes(), sized(response.AppendTo([]byte(header)))) {
			t.Errorf("%T v%d starts % x", response, response.GetVersion(), got.Bytes()[:12])
		}
	}
}

func TestErrorKeepsItsKindOutOfItsMessage(t *testing.T) {
	err := Errorf(kerr.InvalidTopicException, "bad name %q", "..")
	if !errors.Is(err, kerr.InvalidTopicException) || err.Error() != `bad name ".."` {
		t.Errorf("got %#v", err)
	}
}

// FuzzRequest decodes any frame. A Produce request must also survive being encoded and decoded again.
func FuzzRequest(f *testing.F) {
	for _, request := range []kmsg.Request{
		produceRequest(3, []byte("records")), produceRequest(9, nil), produceRequest(13, []byte("records")),
		&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "name"},
		&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("topic")}}},
		&kmsg.FetchRequest{Version: 12, Topics: []kmsg.FetchRequestTopic{{Partitions: make([]kmsg.FetchRequestTopicPartition, 2)}}},
	} {
		f.Add(frameOf(request)[4:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		message, err := decode(sized(append(make([]byte, 4), body...)))
		if err != nil {
			if !errors.Is(err, ErrMalformed) {
				t.Fatalf("a whole frame is refused with %v", err)
			}
			return
		}
		if produce, ok := message.(*kmsg.ProduceRequest); ok {
			frame := frameOf(produce)
			again, err := decode(frame)
			must(t, err)
			if !bytes.Equal(frameOf(again), frame) {
				t.Fatalf("%+v comes back as %+v", produce, again)
			}
		}
	})
}
