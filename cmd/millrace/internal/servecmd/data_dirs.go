package servecmd

import (
	"fmt"
	"slices"
	"strings"

	"millrace/broker/config"
	"millrace/broker/datadir"
)

// checkNoDataLeftBehind stops a node from starting empty while its data lies in the default directory. That happens
// when a settings file with another log.dirs is mounted into a container whose volume is already in use.
func checkNoDataLeftBehind(cfg config.Broker) error {
	used := slices.IndexFunc(cfg.FallbackDirs, datadir.InUse)
	if used < 0 || slices.ContainsFunc(cfg.DataDirs(), datadir.InUse) {
		return nil
	}
	return fmt.Errorf("%s holds a node's data, and log.dirs names %s, which holds none; "+
		"set log.dirs=%[1]s, move the data, or empty %[1]s to start as a new node", cfg.FallbackDirs[used], strings.Join(cfg.DataDirs(), ","))
}
