package peer

import (
	"os"

	"millrace/test/rig"
)

// NisshiCommand runs Nisshi on SQLite, its one maintained storage engine that keeps records on a local disk.
// It speaks Kafka's protocol, so it needs no driver.
func NisshiCommand(b *rig.Broker) ([]string, error) {
	binary, err := cached("bin", "nisshi")
	if err != nil {
		return nil, err
	}
	url := "tcp://" + b.Addr
	return []string{
		"env", "-C", b.DataDir, binary, "--listener-url", url, "--advertised-listener-url", url, "--storage-engine", "sqlite://nisshi.db",
	}, os.MkdirAll(b.DataDir, 0o700)
}
