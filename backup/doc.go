// Package backup copies a running cluster into a directory, and makes a data directory of such a copy.
//
// A backup is a sealed manifest, and pieces: files of batches as the brokers stored them. The manifest
// has each piece's size and checksum. A run only adds pieces, or bytes past those sizes, until it
// replaces the manifest, so the last complete backup is valid whenever it ends. One process at a time
// uses a directory.
package backup
