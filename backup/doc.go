// Package backup copies a running cluster into a directory, and makes a data directory of such a copy.
//
// A backup is a series of generations, one for each complete run. A generation is a sealed manifest,
// which has the size and checksum of its pieces: files of batches as the brokers stored them.
// Generations share their pieces. A run only adds pieces, or bytes at the end of one, and writes its
// manifest last. Prune removes manifests first, and then the pieces that none names. So every
// generation that is listed is whole, whenever either ends. One process at a time uses a directory,
// except that List needs no lock.
package backup
