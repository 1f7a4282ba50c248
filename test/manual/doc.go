// Package manual runs the shell commands in docs/ against real processes.
//
// A page takes part by holding the line <!-- test/manual runs this page. -->. Its blocks then run in
// order, in one bash and an empty directory, with the built binary on the path:
//
//   - In an sh block every command must succeed.
//   - In a console block a command follows "$ ", and goes on after a line that ends in \ or |. What it
//     prints, on both streams, must be the lines under it. Runs of spaces count as one, and ... stands
//     for any text, or by itself for any lines. It may fail only if the next command is echo $?.
//
// A comment on the line before a block changes that, and a setup comment may stand anywhere:
//
//	<!-- not run: REASON -->     leaves the block out
//	<!-- needs: kcat jq -->      leaves it out where one of the programs is missing
//	<!-- setup: COMMAND -->      runs a command that readers need not see
//
// Each port from 9000 to 9999 that follows a colon is replaced by a free one, and is changed back in
// the output. The default addresses move likewise, through MILLRACE_BROKERS, MILLRACE_LISTENERS and
// MILLRACE_HTTP_LISTENER, which beat a settings file. Other programs must be given their port. A
// listener with no host gets loopback. Processes that are left at the end are killed.
//
// The tests of cmd/millrace check that the commands of every page parse, run or not.
package manual
