package server

import (
	"bytes"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/quota"
	"millrace/protocol"
)

func TestThrottlingAllocatesNothing(t *testing.T) {
	now := time.Unix(0, 0)
	c := &Conn{server: &Server{quotas: quota.NewLimiter(now)}}
	c.Who.Principal = "User:ada"
	set, err := new(quota.Set).With([]quota.Change{{
		Entity: quota.Entity{User: quota.Name{Text: "ada"}, Client: quota.Name{Default: true}},
		Rates:  map[string]float64{quota.Keys[quota.Produce]: 1, quota.Keys[quota.Fetch]: 1},
	}})
	must(t, err)
	c.server.quotas.Follow(func() *quota.Set { return set })
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, kmsg.NewPtrFetchRequest(), 0)
	reader := protocol.NewReader(bytes.NewReader(frame), 1<<20)
	header, err := reader.ReadHeader()
	must(t, err)
	c.Frame, err = reader.ReadBody(header)
	must(t, err)
	defer c.Frame.Release()
	allocations := testing.AllocsPerRun(100, func() {
		now = now.Add(time.Second)
		if !c.UnderQuotas() || c.Charge(quota.Produce, 100, now) == 0 || c.Charge(quota.Fetch, 100, now) == 0 {
			t.Fatal("the client is not throttled")
		}
		if _, throttleMillis := c.FetchAllowance(now); throttleMillis == 0 {
			t.Fatal("the client may fetch")
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
