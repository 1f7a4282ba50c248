// Package manual tests the documentation. It runs the shell commands in docs/ against real processes, and checks that
// links resolve. It also checks that the source has the messages which the troubleshooting page quotes, and the files
// and functions which the pages for contributors name.
//
// A page's commands are run if it holds the line <!-- test/manual runs this page. -->. Every guide that has commands
// must hold it. The page's blocks run in order, in one bash and an empty directory, with the built binary on the path:
//
//   - In an sh block every command must succeed.
//   - In a console block a command follows "$ ", and goes on after a line that ends in \ or |. What it
//     prints, on both streams, must be the lines under it. Runs of spaces count as one, and ... stands
//     for any text, or by itself for any lines. It may fail only if the next command is echo $?.
//
// A comment on the line before a block changes how that block is treated:
//
//	<!-- not run: REASON -->      leaves it out; name the suite that runs it, if one does
//	<!-- needs: kcat jq -->       leaves it out where one of the programs is missing
//	<!-- file: NAME -->           writes it to a file
//
// These comments may stand anywhere:
//
//	<!-- setup: COMMAND -->       runs a command that readers need not see; $CHECKOUT is the top of the repository
//	<!-- page needs: openssl -->  skips the whole page where one of the programs is missing
//
// Each port from 9000 to 9999 that follows a colon is replaced by a free one, and is changed back in the output.
// Its host must be localhost or 127.0.0.1, and a listener with no host gets loopback. The default addresses move
// likewise, through MILLRACE_BROKERS, MILLRACE_FALLBACK_LISTENERS and MILLRACE_HTTP_LISTENER, the last of which beats
// a settings file. Other programs must be given their port. Processes that are left at the end are killed.
//
// testdata/kafka-4.4.0.tar.gz is the log directory of a stopped Apache Kafka 4.4.0, without the metadata log's indexes.
// Its topic orders has 12 records, of which the group billing has read 10.
//
// The tests of cmd/millrace check that the commands of every page parse, run or not.
package manual
