package wire

import (
	"errors"
	"reflect"
	"testing"

	"millrace/replication/raftlog"
)

func TestShortOrMisnumberedMessagesAreMalformed(t *testing.T) {
	request := AppendRequest{Group: "g", Term: 300, Prev: raftlog.EntryID{Index: 7, Term: 2}}
	for n := range request.Encode() {
		if _, err := DecodeAppendRequest(request.Encode()[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes of a request: %v", n, err)
		}
	}
	request.Meta = &raftlog.MetaEntry{Index: 9}
	if _, err := DecodeAppendRequest(request.Encode()); !errors.Is(err, ErrMalformed) {
		t.Errorf("a meta entry after a gap: %v", err)
	}
	reply := AppendReply{Result: Mismatched, TermEnds: []raftlog.EntryID{request.Prev}}.Encode()
	for n := range reply {
		if _, err := DecodeAppendReply(reply[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes of a reply: %v", n, err)
		}
	}
}

func TestVersion2PeersAreUnderstoodAndPromiseNothingNew(t *testing.T) {
	got, err := DecodeAppendReply([]byte{0, 0, 3, 0})
	if want := (AppendReply{Result: Accepted, Eager: true, Suspect: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if integrity := (Answer{Granted: true, Suspect: true}).Integrity(); integrity != raftlog.Damaged {
		t.Errorf("a voter that does not say what it has lost counts as %v", integrity)
	}
}
