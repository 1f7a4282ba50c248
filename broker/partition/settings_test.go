package partition

import (
	"testing"

	"millrace/broker/config"
	"millrace/broker/metadata"
)

func TestTransactionDecisionsAreSyncedWithoutTheSetting(t *testing.T) {
	for name, want := range map[string]int64{metadata.TransactionsTopic: 1, "orders": 0} {
		if _, _, flush := storageSettings(name, config.Default().Topic); flush.Messages != want {
			t.Errorf("%s is synced every %d records, want %d", name, flush.Messages, want)
		}
	}
}
