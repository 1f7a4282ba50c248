// Package dist tests what `make dist` builds, and the recipes for containers, as their users would run
// them. Its tests have the build tag dist, and `make dist-test` runs them.
//
// They need root, and change nothing outside namespaces of their own. Packages are installed into an
// overlay of this machine's root. No container engine is used: the tests read each recipe, and run its
// command and environment in a root built by the Dockerfile's steps, on a private network.
package dist
