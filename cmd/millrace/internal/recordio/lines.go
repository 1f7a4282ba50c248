package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"millrace/internal/textfile"
)

// linesAhead lets reading overlap sending. It is small because a line may be very long.
const linesAhead = 16

// A Line is the text of one record, which the receiver may keep, or the error that ended the input.
type Line struct {
	Text []byte
	Err  error
}

// A Splitter says where records end. The zero value splits text into lines, ignoring how the file was saved (a byte
// order mark, CRLF, no final newline). With a Delimiter, or Whole for one record, every other byte is kept.
type Splitter struct {
	Delimiter []byte
	Whole     bool
}

// ReadLines splits input into records of up to maxBytes, and then closes the channel. A read of standard input cannot
// be interrupted, so if the receiver stops early, the goroutine ends with the process.
func ReadLines(input io.Reader, split Splitter, maxBytes int) <-chan Line {
	lines := make(chan Line, linesAhead)
	go func() {
		defer close(lines)
		var err error
		switch {
		case split.Whole:
			err = readWhole(input, maxBytes, lines)
		case len(split.Delimiter) > 0:
			err = scanDelimited(input, split.Delimiter, maxBytes, lines)
		default:
			err = scanLines(input, maxBytes, lines)
		}
		if err != nil {
			lines <- Line{Err: err}
		}
	}()
	return lines
}

func scanLines(input io.Reader, maxBytes int, lines chan<- Line) error {
	reader := bufio.NewReaderSize(input, 64<<10)
	for first := true; ; first = false {
		text, err := readUpTo(reader, []byte("\n"), maxBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		// Files that were joined with cat have a byte order mark where each began.
		if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
			return errors.New("the input is UTF-16; convert it with 'iconv -f UTF-16 -t UTF-8'")
		}
		text = trimBOMs(text)
		// Input that has no LF and ends in CR has the line endings of classic Mac OS. Any other CR is data.
		if first && bytes.HasSuffix(text, []byte("\r")) {
			for line := range bytes.SplitSeq(text[:len(text)-1], []byte("\r")) {
				lines <- Line{Text: trimBOMs(line)}
			}
			return nil
		}
		if len(text) > 0 {
			lines <- Line{Text: bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r"))}
		}
		if err != nil {
			return nil
		}
	}
}

// trimBOMs drops leading byte order marks. bytes.TrimLeft would make an empty line nil, which is a tombstone.
func trimBOMs(line []byte) []byte {
	for bytes.HasPrefix(line, []byte(textfile.ByteOrderMark)) {
		line = line[len(textfile.ByteOrderMark):]
	}
	return line
}

func scanDelimited(input io.Reader, delimiter []byte, maxBytes int, lines chan<- Line) error {
	reader := bufio.NewReaderSize(input, 64<<10)
	for {
		text, err := readUpTo(reader, delimiter, maxBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(text) > 0 {
			lines <- Line{Text: bytes.TrimSuffix(text, delimiter)}
		}
		if err != nil {
			return nil
		}
	}
}

func readWhole(input io.Reader, maxBytes int, lines chan<- Line) error {
	text, err := io.ReadAll(io.LimitReader(input, int64(maxBytes)+1))
	if err == nil && len(text) > maxBytes {
		err = fmt.Errorf("it is longer than %d bytes; split it into several records", maxBytes)
	}
	if err == nil {
		lines <- Line{Text: text}
	}
	return err
}

// readUpTo is bufio's ReadBytes with a limit, so that input without a delimiter cannot use up the memory.
func readUpTo(reader *bufio.Reader, delimiter []byte, maxBytes int) ([]byte, error) {
	var text []byte
	for {
		part, err := reader.ReadSlice(delimiter[len(delimiter)-1])
		if len(text)+len(part) > maxBytes {
			return nil, fmt.Errorf("it is longer than %d bytes; give one record a line", maxBytes)
		}
		text = append(text, part...)
		if bytes.HasSuffix(text, delimiter) || err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return text, err
		}
	}
}
