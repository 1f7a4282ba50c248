package servecmd

import (
	"fmt"
	"slices"
	"strings"

	"millrace/broker/config"
	"millrace/broker/datadir"
)

// checkNoDataLeftBehind keeps a node from starting empty beside its data, as it would once a settings file with
// another log.dirs is mounted into a container whose volume is in use.
func checkNoDataLeftBehind(cfg config.Broker) error {
	used := slices.IndexFunc(cfg.FallbackDirs, datadir.InUse)
	if used < 0 || slices.ContainsFunc(cfg.DataDirs(), datadir.InUse) {
		return nil
	}
	return fmt.Errorf("%s holds a node's data, and log.dirs names %s, which holds none; "+
		"set log.dirs=%[1]s, move the data, or empty %[1]s to start as a new node", cfg.FallbackDirs[used], strings.Join(cfg.DataDirs(), ","))
}
