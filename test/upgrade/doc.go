// Package upgrade tests the way from the last release to this code, with real processes of both.
//
// The tests need the build tag upgrade, root for their disk images, and the release's commit in the
// repository. They build that commit once, into the test cache. Run them with make upgrade-test.
package upgrade
