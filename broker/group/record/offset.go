package record

import "github.com/twmb/franz-go/pkg/kmsg"

// ExpiringVersion is the only version of an offset's value that has room for an expiry time.
const ExpiringVersion = 1

// Offset writes an offset's value with its topic id in every version. ExpiringVersion has no field for the id, so
// there it follows the last field, where Kafka's readers ignore it.
type Offset struct{ *kmsg.OffsetCommitValue }

// AppendTo encodes the value. Decode gives it back as a kmsg.OffsetCommitValue.
func (o Offset) AppendTo(dst []byte) []byte {
	dst = o.OffsetCommitValue.AppendTo(dst)
	if o.Version == ExpiringVersion {
		dst = append(dst, o.TopicID[:]...)
	}
	return dst
}

// readTrailingID sets the topic id of a decoded value, if that follows the last field in its bytes.
func readTrailingID(v *kmsg.OffsetCommitValue, value []byte) {
	if v.Version != ExpiringVersion {
		return
	}
	if rest := value[len(v.AppendTo(nil)):]; len(rest) == len(v.TopicID) {
		v.TopicID = [16]byte(rest)
	}
}
