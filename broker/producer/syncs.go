package producer

import "millrace/protocol/batch"

// NoteSync records that a producer's transaction is being synced for its commit. Its next marker ends that.
func (t *Table) NoteSync(producerID, now int64) {
	if t.syncing == nil {
		t.syncing = map[int64]int64{}
	}
	t.syncing[producerID] = now
}

// AwaitsSync returns the first offset of a producer's transaction, if that is open and has had no NoteSync.
func (t *Table) AwaitsSync(producerID int64, uncommitted []batch.Header) (first batch.Offset, awaits bool) {
	var spare [remembered - 1]stored
	e, _ := t.ahead(batch.Header{ProducerID: producerID}, uncommitted, &spare)
	_, noted := t.syncing[producerID]
	return e.first, e.open() && !noted
}
