package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// linesAhead lets reading overlap sending. It is small because a line may be very long.
const linesAhead = 16

// An inputLine is text that the receiver may keep, or the error that ended the input.
type inputLine struct {
	text []byte
	err  error
}

// readLines delivers the lines of input, and then closes the channel. How the file was saved (a
// byte order mark, CRLF, no final newline) makes no difference to them.
//
// A read of standard input cannot be interrupted, so a receiver that gives up early leaves the
// goroutine to end with the process.
func readLines(input io.Reader, maxBytes int) <-chan inputLine {
	lines := make(chan inputLine, linesAhead)
	go func() {
		defer close(lines)
		if err := scanLines(input, maxBytes, lines); err != nil {
			lines <- inputLine{err: err}
		}
	}()
	return lines
}

func scanLines(input io.Reader, maxBytes int, lines chan<- inputLine) error {
	reader := bufio.NewReaderSize(input, 64<<10)
	for first := true; ; first = false {
		text, err := readLine(reader, maxBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if first {
			if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
				return errors.New("the input is UTF-16; convert it with 'iconv -f UTF-16 -t UTF-8'")
			}
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		if len(text) > 0 {
			lines <- inputLine{text: bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r"))}
		}
		if err != nil {
			return nil
		}
	}
}

// readLine is ReadBytes with a bound, so that input with no line breaks cannot use up the memory.
func readLine(reader *bufio.Reader, maxBytes int) ([]byte, error) {
	var text []byte
	for {
		part, err := reader.ReadSlice('\n')
		if len(text)+len(part) > maxBytes {
			return nil, fmt.Errorf("it is longer than %d bytes; give one record a line", maxBytes)
		}
		text = append(text, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, err
		}
	}
}
