package kafkadir

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/sys/unix"

	"millrace/broker/metadata"
	"millrace/protocol/batch"
)

const metadataLog = "__cluster_metadata-0"

// logDir is one entry of a node's log.dirs, or its metadata.log.dir.
type logDir struct {
	path    string
	cluster string
	node    int32
	clean   bool // Kafka finished stopping

	starts, highWatermarks, recoveryPoints, cleaned checkpoint
}

func openLogDir(path string, found *findings) (*logDir, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read Kafka's directory: %w", err)
	}
	d := &logDir{path: path, clean: exists(filepath.Join(path, ".kafka_cleanshutdown"))}
	file := filepath.Join(path, "meta.properties")
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a Kafka log directory: it has no meta.properties; give the directories that log.dirs names", path)
	} else if err != nil {
		return nil, err
	}
	if d.cluster, d.node, err = parseIdentity(text); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if err := d.checkStopped(); err != nil {
		return nil, err
	}
	for _, c := range []struct {
		into          *checkpoint
		name, without string
	}{
		{&d.starts, "log-start-offset-checkpoint", "deleted records may come back"},
		{&d.highWatermarks, "replication-offset-checkpoint", "a log that has lost its end may go unnoticed"},
		{&d.recoveryPoints, "recovery-point-offset-checkpoint", "a log that has lost its end may go unnoticed"},
		{&d.cleaned, "cleaner-offset-checkpoint", "gaps in a topic that was once compacted count as damage"},
	} {
		file := filepath.Join(path, c.name)
		text, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if *c.into, err = parseCheckpoint(string(text)); err != nil {
			found.add(Records, "%s is damaged (%v), so %s", file, err, c.without)
		}
	}
	return d, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func parseIdentity(text []byte) (cluster string, node int32, err error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	p, err := loader.LoadBytes(text)
	if err != nil {
		return "", 0, fmt.Errorf("it is damaged: %w", err)
	}
	if _, old := p.Get("broker.id"); old && p.GetString("version", "0") == "0" {
		return "", 0, errors.New("this Kafka runs with ZooKeeper, which holds its topics and settings; " +
			"migrate it to KRaft first, or copy it with MirrorMaker 2")
	}
	id, err := strconv.ParseInt(p.GetString("node.id", ""), 10, 32)
	cluster = p.GetString("cluster.id", "")
	if err != nil || cluster == "" || p.GetString("version", "") != "1" {
		return "", 0, errors.New("it is damaged, or from a newer Kafka: it needs version=1, a cluster.id and a node.id")
	}
	return cluster, int32(id), nil
}

// checkStopped returns an error if a running Kafka holds the directory's POSIX lock. It does not take the lock.
func (d *logDir) checkStopped() error {
	f, err := os.Open(filepath.Join(d.path, ".lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
		return fmt.Errorf("cannot tell whether Kafka is running in %s: %w; import from a copy on a local disk", d.path, err)
	}
	if lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a Kafka is running in %s, so an import would miss what it goes on to write; "+
			"stop it, or copy it live with MirrorMaker 2", d.path)
	}
	return nil
}

// checkpoint holds an offset for each partition, by the name of its directory.
type checkpoint map[string]batch.Offset

// parseCheckpoint takes an empty file for an empty list, as Kafka does.
func parseCheckpoint(text string) (checkpoint, error) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return nil, nil
	}
	if len(words)%3 != 2 || words[0] != "0" || words[1] != strconv.Itoa(len(words)/3) {
		return nil, errors.New("its version or its count of lines is wrong")
	}
	offsets := checkpoint{}
	for words = words[2:]; len(words) > 0; words = words[3:] {
		offset, err := strconv.ParseInt(words[2], 10, 64)
		if err != nil || offset > int64(maxOffset) {
			return nil, fmt.Errorf("%.40q is not an offset", words[2])
		}
		offsets[words[0]+"-"+words[1]] = batch.Offset(offset)
	}
	return offsets, nil
}

// parseTopicID reads a partition.metadata file.
func parseTopicID(text string) (id metadata.TopicID, ok bool) {
	words := strings.Fields(text)
	if len(words) != 4 || words[2] != "topic_id:" {
		return id, false
	}
	raw, err := base64.RawURLEncoding.DecodeString(words[3])
	if err != nil || len(raw) != len(id) {
		return id, false
	}
	return metadata.TopicID(raw), true
}
