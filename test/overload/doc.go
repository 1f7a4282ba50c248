// Package overload runs a broker with default settings in a small memory control group, among clients
// that misbehave. Its test has the build tag overload; run it with "make overload".
package overload
