package latency

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Timer sleeps precisely, for one goroutine.
type Timer struct {
	fd   int
	file *os.File // reading it parks the goroutine in the network poller
}

// NewTimer returns a Timer, which must be closed.
func NewTimer() (*Timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &Timer{fd: fd, file: os.NewFile(uintptr(fd), "timer")}, nil
}

func (t *Timer) sleep(d time.Duration) error {
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

// Close releases the timer.
func (t *Timer) Close() { _ = t.file.Close() }
