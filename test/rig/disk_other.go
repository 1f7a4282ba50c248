//go:build !linux

package rig

// IsolateMounts does nothing: only Linux has mount namespaces.
func IsolateMounts() {}
