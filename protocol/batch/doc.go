// Package batch reads, checks and stamps Kafka record batches (format 2) in place.
//
// A batch is a 61-byte header and its records, which may be compressed:
//
//	 0 base offset    int64     23 last offset delta int32     51 producer epoch int16
//	 8 length         int32     27 base timestamp    int64     53 base sequence  int32
//	12 leader epoch   int32     35 max timestamp     int64     57 record count   int32
//	16 magic          int8      43 producer id       int64     61 records
//	17 CRC-32C        uint32
//	21 attributes     int16
//
// The length counts the bytes after its own field. The checksum covers everything from the
// attributes on, so a broker sets the base offset and leader epoch without computing it again.
//
// Every function here is safe on any bytes and for concurrent use on different batches.
package batch
