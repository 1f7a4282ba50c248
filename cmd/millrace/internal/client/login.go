package client

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
)

const maxLoginBytes = 1 << 20

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, admin.ErrNotServed)
}

// logIn does the SASL exchange on an Operator's connection. franz-go does it for a Client.
func (r route) logIn(ctx context.Context, conn net.Conn) error {
	if r.mechanism == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	handshake := kmsg.SASLHandshakeResponse{Version: 1}
	err := roundTrip(conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: r.mechanism.Name()}, &handshake)
	if err = cmp.Or(err, kerr.ErrorForCode(handshake.ErrorCode)); err != nil {
		return err
	}
	session, message, err := r.mechanism.Authenticate(ctx, conn.RemoteAddr().String())
	for done := false; err == nil && !done; {
		var reply kmsg.SASLAuthenticateResponse
		if err := roundTrip(conn, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}, &reply); err != nil {
			return err
		}
		if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
			return fmt.Errorf("%s: %w", *cmp.Or(reply.ErrorMessage, new("no reason given")), err)
		}
		done, message, err = session.Challenge(reply.SASLAuthBytes)
	}
	return err
}

// roundTrip sends one request and reads its response. The version must not be a flexible one.
func roundTrip(conn net.Conn, request kmsg.Request, response kmsg.Response) error {
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace")).AppendRequest(nil, request, 0)); err != nil {
		return err
	}
	var head struct{ Size, CorrelationID int32 }
	if err := binary.Read(conn, binary.BigEndian, &head); err != nil {
		return err
	}
	if head.Size < 4 || head.Size > maxLoginBytes {
		return admin.ErrNotServed
	}
	body := make([]byte, head.Size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	return response.ReadFrom(body)
}
