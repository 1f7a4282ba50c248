package partition

import "github.com/rs/zerolog"

// partitionFields adds a partition's name to each line of server output. A logger that is given them as its context
// would keep a buffer of 512 bytes for every replica.
type partitionFields struct {
	topic  string
	number int
}

func (f partitionFields) Run(e *zerolog.Event, _ zerolog.Level, _ string) {
	e.Str("topic", f.topic).Int("partition", f.number)
}
