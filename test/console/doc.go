// Package console tests the HTTP port against brokers that run in the test's process. The tests under
// the build tag "browser" drive Chromium; "make console-test" runs them.
package console
