package session

import (
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
)

var (
	start = time.Unix(1000, 0)
	alice = OwnerOf(auth.Identity{Principal: "User:a"}, 1)
)

func request(id, epoch int32, partitions ...int32) *kmsg.FetchRequest {
	r := &kmsg.FetchRequest{Version: 12, SessionID: id, SessionEpoch: epoch}
	if len(partitions) > 0 {
		r.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: make([]kmsg.FetchRequestTopicPartition, len(partitions))}}
		for i, number := range partitions {
			r.Topics[0].Partitions[i].Partition = number
		}
	}
	return r
}

func forgetting(r *kmsg.FetchRequest, partitions ...int32) *kmsg.FetchRequest {
	r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: partitions}}
	return r
}

func upTo(n int32) (numbers []int32) {
	for number := range n {
		numbers = append(numbers, number)
	}
	return numbers
}

func begin(t *testing.T, c *Cache, r *kmsg.FetchRequest, want ...int32) Fetch {
	t.Helper()
	f, refusal := c.Begin(r, alice, start)
	var got []int32
	for _, p := range f.Partitions {
		got = append(got, p.Partition)
	}
	if refusal != nil || !slices.Equal(got, want) {
		t.Fatalf("got partitions %v and refusal %v, want %v", got, refusal, want)
	}
	return f
}

func refused(t *testing.T, c *Cache, r *kmsg.FetchRequest, want *kerr.Error) {
	t.Helper()
	if _, got := c.Begin(r, alice, start); got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestRequestsThatGetNoSession(t *testing.T) {
	old, overlong := request(0, openingEpoch, 1), request(0, openingEpoch, 1)
	old.Version, overlong.Topics[0].Topic = 6, strings.Repeat("t", maxTopicLength+1)
	for name, r := range map[string]*kmsg.FetchRequest{"old": old, "unwanted": request(0, noSession, 1, 1), "overlong name": overlong} {
		if f := begin(t, NewCache(1), r, 1); f.ID != 0 || !f.Update(0, noneSent, false, false) {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestIncrementalRequestsAddChangeAndForget(t *testing.T) {
	c := NewCache(1)
	id := begin(t, c, request(0, openingEpoch, 1, 2), 1, 2).ID
	change := request(id, 1, 2, 3)
	change.Topics[0].Partitions[0] = kmsg.FetchRequestTopicPartition{
		Partition: 2, FetchOffset: 10, PartitionMaxBytes: 11, CurrentLeaderEpoch: 12, LastFetchedEpoch: 13,
	}
	begin(t, c, change, 1, 2, 3)
	begin(t, c, forgetting(request(id, 2, 4), 1, 4, 9), 2, 3)
	want := Partition{Key: Key{Topic: "t", Partition: 2}, Offset: 10, MaxBytes: 11, LeaderEpoch: 12, LastFetchedEpoch: 13, sent: noneSent}
	if got := begin(t, c, request(id, 3), 2, 3).Partitions[0]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRefusalsLeaveTheSessionAsItWas(t *testing.T) {
	c := NewCache(1)
	id := begin(t, c, request(0, openingEpoch, 1), 1).ID
	byID := request(id, 1, 2)
	byID.Version = 13
	refused(t, c, byID, kerr.FetchSessionTopicIDError)
	refused(t, c, request(id^1, 1), kerr.FetchSessionIDNotFound)
	refused(t, c, request(id, 2, 2), kerr.InvalidFetchSessionEpoch)
	begin(t, c, request(id, 1), 1)
	refused(t, c, request(id, 1), kerr.InvalidFetchSessionEpoch)
	begin(t, c, request(id, noSession))
	refused(t, c, request(id, 2), kerr.FetchSessionIDNotFound)
}

func TestEpochWrapsToOne(t *testing.T) {
	c := NewCache(1)
	id := begin(t, c, request(0, openingEpoch, 1), 1).ID
	c.mu.sessions[id].epoch = math.MaxInt32
	begin(t, c, request(id, math.MaxInt32), 1)
	begin(t, c, request(id, 1), 1)
}

func TestRepliesCarryOnlyChangesAndServedPartitionsGoLast(t *testing.T) {
	c, marks := NewCache(1), Offsets{5, 0}
	f := begin(t, c, request(0, openingEpoch, upTo(5)...), upTo(5)...)
	for i := range f.Partitions {
		f.Update(i, marks, i == 0, false)
	}
	c.End(f)
	f = begin(t, c, request(f.ID, 1, 5), upTo(6)...)
	got := []bool{
		f.Update(0, marks, true, false), f.Update(1, marks, false, false), f.Update(2, marks, false, true),
		f.Update(3, Offsets{6, 0}, false, false), f.Update(4, Offsets{5, 1}, false, false), f.Update(5, Offsets{}, false, false),
	}
	if want := []bool{true, false, true, true, true, true}; !slices.Equal(got, want) {
		t.Errorf("carried %v, want %v", got, want)
	}
	c.End(f)
	begin(t, c, request(f.ID, 2), 1, 2, 3, 4, 5, 0)
}

func TestOvertakenFetchStoresNothing(t *testing.T) {
	c := NewCache(1)
	slow := begin(t, c, request(0, openingEpoch, 1), 1)
	begin(t, c, forgetting(request(slow.ID, 1, 2), 1), 2)
	c.End(slow)
	begin(t, c, request(slow.ID, 2), 2)
}

func TestFullCacheEvictsOnlyIdleSessions(t *testing.T) {
	c := NewCache(2)
	idle, busy := begin(t, c, request(0, openingEpoch)).ID, begin(t, c, request(0, openingEpoch)).ID
	deadline := start.Add(evictAfter)
	if f, _ := c.Begin(request(0, openingEpoch), alice, deadline); f.ID != 0 {
		t.Fatal("a session was evicted early")
	}
	_, _ = c.Begin(request(busy, 1), alice, deadline)
	if f, _ := c.Begin(request(0, openingEpoch), alice, deadline.Add(1)); f.ID == 0 {
		t.Fatal("the idle session kept its slot")
	}
	refused(t, c, request(idle, 1), kerr.FetchSessionIDNotFound)
	begin(t, c, request(busy, 2))
}

func TestPartitionsOfAllSessionsAreBounded(t *testing.T) {
	c := NewCache(10)
	c.mu.partitions = maxPartitions - 2
	id := begin(t, c, request(0, openingEpoch, 1, 2), 1, 2).ID
	if begin(t, c, request(0, openingEpoch, 1), 1).ID != 0 {
		t.Error("a session was opened past the bound")
	}
	refused(t, c, request(id, 1, 3), kerr.FetchSessionIDNotFound)
	if begin(t, c, request(0, openingEpoch, 1, 2), 1, 2).ID == 0 {
		t.Error("the dropped session's partitions are still counted")
	}
}

func TestSessionHoldsNoMemoryThatTheBoundMisses(t *testing.T) {
	c := NewCache(1)
	id := begin(t, c, request(0, openingEpoch, upTo(1000)...), upTo(1000)...).ID
	begin(t, c, forgetting(request(id, 1), upTo(999)...), 999)
	if room := cap(c.mu.sessions[id].partitions); room > 10 {
		t.Errorf("one partition keeps room for %d", room)
	}
	overlong := request(id, 2, 1)
	overlong.Topics[0].Topic = strings.Repeat("t", maxTopicLength+1)
	refused(t, c, overlong, kerr.FetchSessionIDNotFound)
}

func TestConsumersShareACache(t *testing.T) {
	c := NewCache(4)
	var consumers sync.WaitGroup
	for range 4 {
		consumers.Go(func() {
			var id int32
			for epoch := range int32(50) {
				f, refusal := c.Begin(request(id, epoch, epoch), alice, start)
				id = f.ID
				if refusal != nil || len(f.Partitions) != int(epoch)+1 {
					t.Errorf("epoch %d has %d partitions and refusal %v", epoch, len(f.Partitions), refusal)
					return
				}
				f.Update(0, Offsets{}, true, false)
				c.End(f)
			}
		})
	}
	consumers.Wait()
}

func TestOnlyItsOwnerCanUseOrEndASession(t *testing.T) {
	c := NewCache(10)
	f, _ := c.Begin(request(0, openingEpoch, 0), alice, start)
	if _, refusal := c.Begin(request(f.ID, 1), OwnerOf(auth.Identity{Principal: "User:b"}, 1), start); refusal != kerr.FetchSessionIDNotFound {
		t.Fatalf("a stranger got %v", refusal)
	}
	_, _ = c.Begin(request(f.ID, noSession), OwnerOf(auth.Identity{Principal: "User:b"}, 1), start)
	if _, refusal := c.Begin(request(f.ID, 1), alice, start); refusal != nil {
		t.Fatalf("the owner got %v", refusal)
	}
}

func TestWhoMayGoOnWithASession(t *testing.T) {
	anonymous, user := auth.Identity{Principal: auth.Anonymous, Host: "a"}, auth.Identity{Principal: "User:a", Host: "a"}
	for _, c := range []struct {
		name        string
		first, next Owner
		want        *kerr.Error
	}{
		{"the same anonymous connection", OwnerOf(anonymous, 1), OwnerOf(anonymous, 1), nil},
		{"another anonymous connection", OwnerOf(anonymous, 1), OwnerOf(anonymous, 2), kerr.FetchSessionIDNotFound},
		{"a user's next connection", OwnerOf(user, 1), OwnerOf(user, 2), nil},
		{"a user at another address", OwnerOf(user, 1), OwnerOf(auth.Identity{Principal: "User:a", Host: "b"}, 2), kerr.FetchSessionIDNotFound},
	} {
		cache := NewCache(1)
		f, _ := cache.Begin(request(0, openingEpoch, 0), c.first, start)
		if _, got := cache.Begin(request(f.ID, 1), c.next, start); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestOnlyAnAnonymousSessionEndsWithItsConnection(t *testing.T) {
	c, anonymous := NewCache(2), auth.Identity{Principal: auth.Anonymous}
	kept := begin(t, c, request(0, openingEpoch, 1), 1).ID
	for connection := uint64(1); connection <= 3; connection++ {
		if f, _ := c.Begin(request(0, openingEpoch, 1), OwnerOf(anonymous, connection), start); f.ID == 0 {
			t.Fatalf("connection %d finds no free slot", connection)
		}
		c.Disconnect(connection)
	}
	begin(t, c, request(kept, 1), 1)
	if len(c.mu.byConnection) != 0 || c.mu.partitions != 1 {
		t.Errorf("%d connections and %d partitions are left", len(c.mu.byConnection), c.mu.partitions)
	}
}
