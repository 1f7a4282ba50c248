// Package authn finds out who is at the other end of a connection: by certificate, password or token.
// It reads files and fetches keys, and knows nothing of Kafka's frames or of what a user may do.
//
// Everything here may be used from any number of goroutines, but for one Exchange. It starts none.
// A file is read again whenever it is needed. While it is damaged its last good content stays in
// force, but one that says who may connect lets nobody in while it is emptied or removed. No error
// or log line holds a password, a token or a key.
package authn
