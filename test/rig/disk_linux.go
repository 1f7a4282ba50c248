package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// parentMounts is the variable in which IsolateMounts names the mount namespace that it has left.
const parentMounts = "MILLRACE_TEST_LEFT_MOUNTS"

func mountNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/mnt")
	return name
}

// CanMount reports whether IsolateMounts has given this process a mount namespace of its own.
func CanMount() bool {
	left, own := os.Getenv(parentMounts), mountNamespace()
	return left != "" && own != "" && own != left
}

// IsolateMounts runs this program again in a new mount namespace, and exits with its status. It
// returns in that second run, and where the system allows no such thing. Call it first in TestMain.
func IsolateMounts() {
	self, err := os.Executable()
	if err != nil || os.Getenv(parentMounts) != "" || mountNamespace() == "" {
		return
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), parentMounts+"="+mountNamespace())
	// With Unshareflags, Go also makes every mount private, so that nothing propagates back.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if cmd.Start() == nil {
		_ = cmd.Wait() // the exit code passes a failure on
		os.Exit(cmd.ProcessState.ExitCode())
	}
}

// Disk is a small file system that only this process and its children see.
type Disk struct {
	Path  string
	image string // empty for one in memory
}

func newDisk(dir string) (*Disk, error) {
	if !CanMount() {
		return nil, errors.New("mounting needs root, for a mount namespace of the test's own")
	}
	d := &Disk{Path: filepath.Join(dir, "disk")}
	return d, os.Mkdir(d.Path, 0o700)
}

// MountMemory mounts a tmpfs below dir.
func MountMemory(dir string, bytes int64) (*Disk, error) {
	d, err := newDisk(dir)
	if err != nil {
		return nil, err
	}
	return d, unix.Mount("tmpfs", d.Path, "tmpfs", 0, fmt.Sprint("size=", bytes))
}

// MountImage makes an ext4 image in dir, with any further options of mkfs, and mounts it below dir.
func MountImage(dir string, bytes int64, options ...string) (*Disk, error) {
	d, err := newDisk(dir)
	if err != nil {
		return nil, err
	}
	d.image = filepath.Join(dir, "disk.img")
	if err := runTool("mkfs.ext4", append(options, "-q", "-b", "4096", "-m", "0", d.image, fmt.Sprint(bytes>>10, "k"))...); err != nil {
		return nil, err
	}
	return d, d.mountImage()
}

// mountImage takes a loop device that frees itself with the mount.
func (d *Disk) mountImage() error {
	return runTool("mount", "-t", "ext4", "-o", "loop", d.image, d.Path)
}

func runTool(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, output)
	}
	return nil
}

// Unmount needs every broker on the disk to have exited.
func (d *Disk) Unmount() error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		// A child that another test is starting holds this process's descriptors for a moment.
		if err := unix.Unmount(d.Path, 0); !errors.Is(err, unix.EBUSY) || time.Since(start) > processTimeout {
			return err
		}
	}
}

// Fill takes every free block, as another program might, until free is called.
func (d *Disk) Fill() (free func() error, err error) {
	f, err := os.Create(filepath.Join(d.Path, ".filler"))
	if err != nil {
		return nil, err
	}
	for taken, step := int64(0), int64(64<<20); step >= 4096 && err == nil; {
		err = unix.Fallocate(int(f.Fd()), 0, taken, step)
		if errors.Is(err, unix.ENOSPC) {
			step, err = step/4, nil
			continue
		}
		taken += step
		if errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	return func() error { return os.Remove(f.Name()) }, errors.Join(err, f.Close())
}

// CutPower kills a broker whose data is on an image, and drops all that it had not synced.
func (d *Disk) CutPower(b *Broker) error {
	b.Pause()
	err := d.shutDown()
	b.Kill()
	if err == nil {
		err = d.Unmount()
	}
	if err != nil {
		return err
	}
	return d.mountImage()
}

// CutPower takes the power of the given nodes at the same moment. Disks has their images, by node id.
func (c *Cluster) CutPower(disks map[int]*Disk, ids ...int) (err error) {
	c.Pause(ids...)
	for _, id := range ids {
		err = errors.Join(err, disks[id].CutPower(c.Node(id)))
	}
	return err
}

// KillContainer kills a broker and gives its disk a new mount, as the restart of a container does.
// The page cache survives, but the broker cannot tell.
func (d *Disk) KillContainer(b *Broker) error {
	b.Kill()
	// The clone keeps the file system alive while the old mount goes.
	clone, err := unix.OpenTree(unix.AT_FDCWD, d.Path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("clone the mount of %s: %w", d.Path, err)
	}
	defer func() { _ = unix.Close(clone) }()
	if err := d.Unmount(); err != nil {
		return err
	}
	return unix.MoveMount(clone, "", unix.AT_FDCWD, d.Path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (d *Disk) shutDown() error {
	const shutdownRequest, noLogFlush = 0x8004587D, 2
	fd, err := unix.Open(d.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	// Were the image not mounted, the request would stop the file system beneath it.
	var own, beneath unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &own), unix.Stat(filepath.Dir(d.Path), &beneath)); err != nil {
		return err
	}
	if d.image == "" || own.Dev == beneath.Dev {
		return fmt.Errorf("%s is not a mounted image", d.Path)
	}
	return unix.IoctlSetPointerInt(fd, shutdownRequest, noLogFlush)
}
