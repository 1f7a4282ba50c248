package metadata

// CreateTopics adds all of its topics, or none. It needs DurableVersion.
type CreateTopics []CreateTopic

func (c CreateTopics) apply(s *State) error {
	for i := range c {
		if err := c[i].apply(s); err != nil {
			return err
		}
	}
	return nil
}

// DeleteTopics is DeleteTopic for all of its topics, or none. It needs DurableVersion.
type DeleteTopics []TopicID

func (c DeleteTopics) apply(s *State) error {
	s.Topics, s.Removals = writable(s.Topics), writable(s.Removals)
	for _, id := range c {
		t := s.TopicByID(id)
		if t == nil {
			return errDeleted
		}
		s.removeTopic(t)
	}
	return nil
}
