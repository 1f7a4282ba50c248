package console

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type field struct {
	Bytes []byte
	Size  int
}

type records struct {
	Records []struct {
		Partition, Offset int
		Key, Value        *field
		Headers           []struct{ Key, Value *field }
	}
	Before, After string
	Older, Newer  int
}

// numbers are those in the keys that fill wrote.
func (r records) numbers() (all []int) {
	for _, record := range r.Records {
		n, _ := strconv.Atoi(strings.Trim(string(record.Key.Bytes), "key-."))
		all = append(all, n)
	}
	return all
}

func span(from, to int, keep func(int) bool) (all []int) {
	for i := from; i < to; i++ {
		if keep == nil || keep(i) {
			all = append(all, i)
		}
	}
	return all
}

// walk turns the pages from one end to the other.
func walk(v visitor, path string, backward bool) []int {
	v.t.Helper()
	return walkPages(v, path, backward, records.numbers)
}

func walkPages(v visitor, path string, backward bool, numbers func(records) []int) (all []int) {
	v.t.Helper()
	if backward {
		for page := get[records](v, path+"&from=newest"); ; page = get[records](v, path+"&from=before&cursor="+page.Before) {
			all = append(numbers(page), all...)
			if page.Older == 0 {
				return all
			}
		}
	}
	for page := get[records](v, path+"&from=oldest"); ; page = get[records](v, path+"&from=after&cursor="+page.After) {
		all = append(all, numbers(page)...)
		if page.Newer == 0 {
			return all
		}
	}
}

func TestPagesShowEachRecordOnceAndInOrder(t *testing.T) {
	const total = 530
	s := start(t, 1, nil, kgo.ProducerBatchMaxBytes(4096))
	s.create("orders", 4, 1) // the last partition stays empty
	s.fill("orders", 3, total)
	v := s.visit(1)
	for query, keep := range map[string]func(int) bool{
		"":                     nil,
		"&partition=1":         func(i int) bool { return i%3 == 1 },
		"&partition=3":         func(int) bool { return false },
		"&key=7.":              func(i int) bool { return i%10 == 7 },
		"&key=key-3.":          func(i int) bool { return i == 3 },
		"&key=y-1&partition=0": func(i int) bool { return i%3 == 0 && strconv.Itoa(i)[0] == '1' },
	} {
		for _, backward := range []bool{false, true} {
			if got, want := walk(v, "/api/records?topic=orders"+query, backward), span(0, total, keep); !slices.Equal(got, want) {
				t.Errorf("%q, backward %t: got %v, want %v", query, backward, got, want)
			}
		}
	}
	at := func(seconds int) string {
		return fmt.Sprint("from=time&time=", epoch.Add(time.Duration(seconds)*time.Second).UnixMilli())
	}
	for query, want := range map[string][]int{
		at(100):                              span(100, 150, nil),
		at(total):                            nil,
		"from=offset&offset=175&partition=0": {525, 528},
		"from=offset&offset=9999":            nil,
	} {
		if got := get[records](v, "/api/records?topic=orders&"+query).numbers(); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", query, got, want)
		}
	}
	tail := get[records](v, "/api/records?topic=orders&from=newest")
	s.write(&kgo.Record{Topic: "orders", Partition: 3, Key: []byte("key-9000.")})
	if got := get[records](v, "/api/records?topic=orders&from=after&cursor="+tail.After).numbers(); !slices.Equal(got, []int{9000}) {
		t.Errorf("the tail got %v", got)
	}
	s.fill("orders", 1, 70) // with timestamps below those of the records before the cursor
	burst := get[records](v, "/api/records?topic=orders&from=tail&cursor="+tail.After)
	if got, want := burst.numbers(), append(span(21, 70, nil), 9000); !slices.Equal(got, want) || burst.Older != 21 {
		t.Errorf("after a burst the tail got %v, and passed over %d", got, burst.Older)
	}
}

func TestAbortedRecordsAreNotShown(t *testing.T) {
	s := start(t, 1, []string{"transaction.state.log.num.partitions=1"})
	s.create("ledger", 1, 1)
	producer := s.connect(kgo.TransactionalID("t"))
	for i, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		must(t, producer.BeginTransaction())
		must(t, producer.ProduceSync(s.ctx, &kgo.Record{Topic: "ledger", Key: fmt.Appendf(nil, "key-%d.", i)}).FirstErr())
		must(t, producer.EndTransaction(s.ctx, end))
	}
	s.visit(1).await("/api/records?topic=ledger&from=newest", `"after":"8_`)
	for _, backward := range []bool{false, true} {
		if got := walk(s.visit(1), "/api/records?topic=ledger", backward); !slices.Equal(got, []int{0, 2}) {
			t.Errorf("backward %t: got %v", backward, got)
		}
	}
}

func TestSentRecordsAreKafkas(t *testing.T) {
	s := start(t, 1, nil)
	v := s.visit(1)
	v.expect("/api/topics", `{"name":"sent","partitions":7,"settings":{"retention.ms":"1234567"}}`, http.StatusOK, `"partitions":7`)
	v.expect("/api/settings?topic=sent", "", http.StatusOK, `{"name":"retention.ms","value":"1234567","own":true}`)
	long := bytes.Repeat([]byte{0, 255}, 2000)
	theirs, err := s.connect().ProduceSync(s.ctx, &kgo.Record{Topic: "sent", Key: []byte("abc"), Value: long}).First()
	must(t, err)
	v.expect("/api/records", `{"topic":"sent","key":"YWJj","value":null,"headers":[{"key":"h","value":"AP8="}]}`,
		http.StatusOK, fmt.Sprintf(`{"partition":%d,"offset":1}`, theirs.Partition))

	consumer := s.connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"sent": {theirs.Partition: kgo.NewOffset().At(1)}}))
	got := consumer.PollFetches(s.ctx).Records()
	if len(got) != 1 || string(got[0].Key) != "abc" || got[0].Value != nil || fmt.Sprint(got[0].Headers) != "[{h [0 255]}]" {
		t.Errorf("a consumer got %+v", got)
	}
	path := fmt.Sprintf("/api/records?topic=sent&partition=%d&from=oldest", theirs.Partition)
	if listed := get[records](v, path).Records; listed[0].Value.Size != len(long) || len(listed[0].Value.Bytes) >= len(long) ||
		listed[1].Value != nil {
		t.Errorf("the list has %+v and %+v", listed[0].Value, listed[1].Value)
	}
	if whole := get[records](v, path+"&whole").Records; len(whole) != 1 || !bytes.Equal(whole[0].Value.Bytes, long) {
		t.Errorf("the whole record is %+v", whole)
	}
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	s := start(t, 1, nil)
	s.create("a", 1, 1)
	v := s.visit(1)
	for _, c := range []struct {
		path, body string
		status     int
		cause      string
	}{
		{"/api/topics", `{"name":"a"}`, 409, "already exists"},
		{"/api/topics", `{"name":"a b"}`, 400, `"a b"`},
		{"/api/topics", `{"name":""}`, 400, "1 to 249"},
		{"/api/topics", `{"name":"b","replicas":3}`, 400, "3"},
		{"/api/topics", `{"name":"b","settings":{"colour":"red"}}`, 400, "colour"},
		{"/api/topics", `{"name":"b","partitons":2}`, 400, "partitons"},
		{"/api/topics", `{"name":`, 400, "cannot read"},
		{"/api/topics?page=-1", "", 400, "page"},
		{"/api/topics?page=99", "", 200, `"page":0`},
		{"/api/records", `{"topic":"missing"}`, 404, "does not exist"},
		{"/api/records", `{"topic":"a","partition":1}`, 404, "partition 1"},
		{"/api/records", `{"topic":"a","value":"!"}`, 400, "base64"},
		{"/api/records", `{"topic":"a","value":"` + strings.Repeat("A", 1500_000) + `"}`, 400, "bytes"},
		{"/api/records?topic=missing&from=newest", "", 404, "does not exist"},
		{"/api/records?topic=a&from=newest&partition=1", "", 404, "partition 1"},
		{"/api/records?topic=a&from=sideways", "", 400, "sideways"},
		{"/api/records?topic=a&from=oldest&limit=51", "", 400, "limit"},
		{"/api/records?topic=a&from=offset", "", 400, "offset"},
		{"/api/records?topic=a&from=after&cursor=1.x", "", 400, "cursor"},
		{"/api/partitions?topic=missing", "", 404, "does not exist"},
		{"/api/settings?topic=missing", "", 404, "does not exist"},
		{"/api/group?group=missing", "", 404, "does not exist"},
		{"/api/groups", "", 200, `"rows":[],"page":0,"size":50,"total":0,"warnings":[]`},
		{"/assets/missing.js", "", 404, ""},
	} {
		v.expect(c.path, c.body, c.status, c.cause)
	}
	v.expect("/api/topics", "", http.StatusOK, `"total":1,`) // looking has created none
}
