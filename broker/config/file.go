package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

func readFile(path string) ([]Assignment, error) {
	if path == "" {
		return nil, nil
	}
	layer, err := ReadProperties(path)
	if _, unread := errors.AsType[*os.PathError](err); unread {
		return nil, fmt.Errorf("cannot read the settings file: %w; check the path given to --config", err)
	}
	return layer, err
}

// ReadProperties reads a file in Java's .properties syntax, however an editor has saved it.
func ReadProperties(path string) ([]Assignment, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The library loses the rest of a value that is continued with a backslash before CRLF.
	lines := strings.ReplaceAll(decode(content), "\r\n", "\n")
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(lines))
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write one NAME=VALUE a line", path, err)
	}
	var layer []Assignment
	for _, name := range parsed.Keys() {
		value, _ := parsed.Get(name)
		layer = append(layer, Assignment{Name: strings.TrimSpace(name), Value: value, Origin: path})
	}
	return layer, nil
}

// decode reads text as editors save it: UTF-8, UTF-16 with a byte order mark (Windows PowerShell's
// default), or else Latin-1, which is what Kafka takes these files to be.
func decode(content []byte) string {
	switch whole := string(content); {
	case strings.HasPrefix(whole, "\xff\xfe"):
		return decodeUTF16(content[2:], binary.LittleEndian)
	case strings.HasPrefix(whole, "\xfe\xff"):
		return decodeUTF16(content[2:], binary.BigEndian)
	case utf8.Valid(content):
		return strings.TrimPrefix(whole, "\ufeff")
	}
	runes := make([]rune, len(content))
	for i, c := range content {
		runes[i] = rune(c)
	}
	return string(runes)
}

func decodeUTF16(content []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(content)/2)
	for i := range units {
		units[i] = order.Uint16(content[2*i:])
	}
	return string(utf16.Decode(units))
}
