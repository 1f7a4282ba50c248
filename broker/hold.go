package broker

import (
	"github.com/rs/zerolog"

	"millrace/broker/hold"
	"millrace/broker/metadata"
)

func warnOfHold(logger zerolog.Logger, state *metadata.State) {
	if held := hold.Topics(state); len(held) > 0 {
		logger.Warn().Int("topics", len(held)).
			Msg("deletion is held, so these topics only grow, and groups' offsets in them do not expire; " + hold.Advice)
	}
}

func (v groupTopics) Held(name string) bool {
	t := v.view.Topic(name)
	return t != nil && t.Config.CleanupHold
}
