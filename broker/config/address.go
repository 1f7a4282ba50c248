package config

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

func parseListener(raw string) (string, error) {
	listeners := strings.Split(raw, ",")
	for _, listener := range listeners {
		if name, _, named := strings.Cut(listener, "://"); named && namesSecureProtocol(name) {
			return "", errors.New("TLS and SASL are not supported; use PLAINTEXT://HOST:PORT on a network that you trust")
		}
	}
	if len(listeners) > 1 {
		return "", errors.New("several listeners are not supported; keep the one for clients, as PLAINTEXT://HOST:PORT")
	}
	if name, address, named := strings.Cut(raw, "://"); named {
		if !strings.EqualFold(name, "PLAINTEXT") {
			return "", errors.New("named listeners are not supported; write PLAINTEXT://HOST:PORT")
		}
		raw = address
	}
	return parseAddress(raw)
}

func namesSecureProtocol(text string) bool {
	text = strings.ToUpper(text)
	return strings.Contains(text, "SSL") || strings.Contains(text, "SASL") || strings.Contains(text, "TLS")
}

func parseAdvertised(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	address, err := parseListener(raw)
	if err != nil {
		return "", err
	}
	if !Reachable(address) {
		return "", errors.New("clients cannot connect to that; give the host name and port by which they reach this broker")
	}
	return address, nil
}

// Reachable reports whether a well-formed address names one host and one port.
func Reachable(address string) bool {
	host, port, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host != "" && port != "0" && (err != nil || !ip.IsUnspecified())
}

func parseOptionalAddress(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	return parseAddress(raw)
}

func parseAddress(raw string) (string, error) {
	host, portText, err := net.SplitHostPort(raw)
	if err != nil || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`/,"'`, r) }) {
		return "", expected("HOST:PORT, such as localhost:9092 or [::1]:9092")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", expected("a port from 0 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
