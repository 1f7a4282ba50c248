// Package authn finds out who is at the other end of a connection: by certificate, password or token.
// It reads files and fetches keys, and knows nothing of Kafka's frames or of what a user may do.
//
// Everything here may be used from any number of goroutines, but for one Exchange. It starts none.
// A file is read again whenever it is needed, and the last good content stays in force. No error
// or log line holds a password, a token or a key.
package authn
