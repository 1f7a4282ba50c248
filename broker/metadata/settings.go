package metadata

import "maps"

// AllNodes stands for every node in State.Settings.
const AllNodes NodeID = -1

// Configure replaces the settings of a topic, or else of a node. It gets ErrStale unless the settings still equal From,
// so that concurrent changes never overwrite each other.
type Configure struct {
	Topic *TopicID          `json:"topic,omitempty"`
	Node  NodeID            `json:"node,omitempty"`
	From  map[string]string `json:"from"`
	To    map[string]string `json:"to"`
}

func (c *Configure) apply(s *State) error {
	if c.Topic == nil {
		if !maps.Equal(s.Settings[c.Node], c.From) {
			return ErrStale
		}
		s.Settings = writable(s.Settings)
		s.Settings[c.Node] = c.To
		if len(c.To) == 0 {
			delete(s.Settings, c.Node)
		}
		return nil
	}
	t := s.TopicByID(*c.Topic)
	if t == nil {
		return errDeleted
	}
	if !maps.Equal(t.Settings, c.From) {
		return ErrStale
	}
	changed := *t
	changed.Settings = c.To
	s.putTopic(changed)
	return nil
}
