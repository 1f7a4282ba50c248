package group

import (
	"testing"
	"time"
)

func (topicList) Held(string) bool { return false }

type applesHeld struct{ topicList }

func (applesHeld) Held(name string) bool { return name == apples.Name }

func TestOffsetsInAHeldTopicDoNotExpire(t *testing.T) {
	h, own := newHarness(t, shortRetention), commitOf(apples, 1)
	own.Version, own.RetentionTimeMillis = 2, 1000
	h.send(own)
	h.send(commitOf(pears, 2))
	h.TopicsChanged(applesHeld{topicList{apples, pears}}, nil)
	h.pass(2 * time.Minute)
	equal(t, h.offsets(), []int64{1, -1})
	h.TopicsChanged(topicList{apples, pears}, nil)
	h.pass(time.Minute)
	equal(t, h.offsets(), []int64{-1, -1})
}
