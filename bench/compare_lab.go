package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/test/rig"
)

// seat is a contender in one topology.
type seat struct {
	kind  rig.Kind
	nodes int
	tls   bool
}

// lab starts and warms each broker when a case first needs it, and keeps it for the later ones.
type lab struct {
	*session
	subjects map[seat]*subject
	others   map[seat]*peer.Broker
	refusals map[seat]error // of the peers that would not start
	closers  map[seat]func() error
	tools    *peer.Tools
	warming  time.Duration // spent on starting brokers so far
}

func newLab(s *session) *lab {
	return &lab{
		session: s, subjects: map[seat]*subject{}, others: map[seat]*peer.Broker{},
		refusals: map[seat]error{}, closers: map[seat]func() error{},
	}
}

// trial is one case under way.
type trial struct {
	*lab
	benchCase
	rate     int // of requests in a latency round
	cleanups []func() error
}

func (l *lab) measure(ctx context.Context, c benchCase, t table) (err error) {
	o, players := l.options, map[rig.Kind]player{}
	c.work.partitions, c.work.Connections = o.scaled(c.work.partitions), o.scaled(c.work.Connections)
	tr := &trial{lab: l, benchCase: c, rate: o.requestsPerSecond}
	for _, kind := range c.contenders(o) {
		if err = l.start(ctx, c.seat(kind)); err == nil {
			players[kind], err = c.prepare(ctx, tr, kind)
		}
		if err != nil {
			if err = l.excuse(t, kind, err); err != nil {
				break
			}
		}
	}
	if err == nil {
		err = l.takeTurns(t, c.contenders(o), c.warmUps(o), func(kind rig.Kind) (figures, error) {
			f, err := players[kind]()
			if sub := tr.subject(kind); sub != nil {
				err = sub.explain(err)
			}
			return f, err
		})
	}
	for kind := range t.stopped { // the next case starts it anew
		err = errors.Join(err, l.drop(c.seat(kind)))
	}
	for _, cleanup := range tr.cleanups {
		if err := cleanup(); err != nil {
			l.say("%s: could not clean up: %v", c.name, err)
		}
	}
	return err
}

func (tr *trial) subject(kind rig.Kind) *subject { return tr.subjects[tr.seat(kind)] }

func (l *lab) start(ctx context.Context, at seat) (err error) {
	if at.nodes == 0 || at.kind == bare || l.closers[at] != nil || l.refusals[at] != nil {
		return l.refusals[at]
	}
	defer func(began time.Time) { l.warming += time.Since(began) }(time.Now())
	l.say("starting and warming %s on %d node(s)", at.kind, at.nodes)
	if at.kind == rocketMQ || at.kind == nats {
		err = l.startOther(ctx, at)
	} else {
		err = l.startSubject(ctx, at)
	}
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n") // later cases need not repeat the broker's output
		l.refusals[at] = errors.New(reason)
		err = errors.Join(err, l.drop(at))
	}
	return err
}

func (l *lab) startSubject(ctx context.Context, at seat) error {
	o := *l.options
	o.nodes = at.nodes
	var adjust []adjustment
	if at.tls {
		adjust = append(adjust, withTLS)
	}
	if at.kind == baseline {
		adjust = append(adjust, o.durable.asBaseline)
	}
	sub, err := prepareSubject(&o, at.kind, l.dir, adjust...)
	if err != nil {
		return err
	}
	l.subjects[at], l.closers[at] = sub, sub.discard
	if err := sub.Run(); err != nil {
		return err
	}
	l.say("%s runs as %v on %v", at.kind, sub.processes(), sub.Seeds())
	if at.kind != rig.Kafka {
		return nil // each case's discarded round is enough
	}
	// Each pass has a new topic, as each round will: the first rare event undoes much of a JVM's compiled code.
	return sub.explain(l.warm(sub.processes(), o.warmTime*time.Duration(at.nodes), func() error {
		return sub.withWriter(ctx, basePartitions, smallWork.Shape, func(w *load.Writer) error { return exercise(ctx, &o, w) })
	}))
}

// exercise takes a broker through the paths that the cases use. A JVM compiles what is called often,
// so most of the time goes to small requests.
func exercise(ctx context.Context, o *options, w *load.Writer) error {
	const parts = 4 // of a round
	slice := o.compare.roundTime / parts
	for _, work := range []workload{baseWork, lz4Work, zstdWork, smallWork} {
		duration := slice
		if work.BatchBytes == 0 {
			duration *= 2 * parts
		}
		if err := w.Renew(ctx, work.Shape); err != nil {
			return err
		}
		if _, err := w.FloodFor(ctx, duration); err != nil {
			return err
		}
	}
	if err := verify(ctx, w, 32<<10); err != nil {
		return err
	}
	_, err := w.Tail(ctx, 1000, o.compare.roundTime, 3)
	w.Mark()
	return err
}

func (l *lab) warm(jvms host.Processes, limit time.Duration, pass func() error) error {
	share, err := warmUntilCompiled(jvms, limit, pass)
	if err == nil {
		l.say("in the last pass of warming, the compiler took %.0f%% of the CPU", 100*share)
	}
	return err
}

func (l *lab) startOther(ctx context.Context, at seat) error {
	dir, err := os.MkdirTemp(l.dir, string(at.kind)+"-")
	if err != nil {
		return err
	}
	start := peer.StartNATS
	if at.kind == rocketMQ {
		start = peer.StartRocketMQ
	}
	b, err := start(dir)
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	l.others[at], l.closers[at] = b, func() error { b.Close(); return os.RemoveAll(dir) }
	if at.kind == nats {
		return nil
	}
	var began time.Time
	o := l.options
	for _, shape := range []peer.Shape{{RecordBytes: 1 << 10, BatchRecords: 15}, {RecordBytes: 100, BatchRecords: 1}} {
		shape.Partitions, shape.Connections, shape.InFlight = basePartitions, baseWork.Connections, load.MaxInFlight
		if err := b.Open(ctx, shape); err != nil {
			return err
		}
		limit := o.warmTime / 8
		if !began.IsZero() {
			limit = o.warmTime/2 - time.Since(began)
		}
		began = time.Now()
		err := l.warm(host.Processes{b.Server(), b.Driver()}, limit, func() error {
			_, err := b.Flood(ctx, 2*o.compare.roundTime)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) drop(at seat) error {
	closer := l.closers[at]
	if closer == nil {
		return nil
	}
	delete(l.closers, at)
	delete(l.subjects, at)
	delete(l.others, at)
	return closer()
}

// dropMillrace lets the case after a failure begin with a new broker.
func (l *lab) dropMillrace() (err error) {
	for at := range l.subjects {
		if at.kind != rig.Kafka {
			err = errors.Join(err, l.drop(at))
		}
	}
	return err
}

// keepOnly ends whatever none of the cases needs.
func (l *lab) keepOnly(cases []benchCase) (err error) {
	for at := range l.closers {
		if !slices.ContainsFunc(cases, func(c benchCase) bool { return c.needs(at) }) {
			err = errors.Join(err, l.drop(at))
		}
	}
	if l.tools != nil && !slices.ContainsFunc(cases, benchCase.usesTools) {
		l.tools.Close()
		l.tools = nil
	}
	return err
}

// estimate is for two cores, with every warm-up taking all the time that it may.
func (l *lab) estimate(cases []benchCase) (total time.Duration) {
	const jvmStart = 8 * time.Second
	o, counted := l.options, map[seat]bool{}
	for _, c := range cases {
		for _, kind := range c.contenders(o) {
			total += time.Duration(float64(c.turn) * float64(o.rounds+c.warmUps(o)) * max(o.compare.roundTime.Seconds(), 0.5))
			if at := c.seat(kind); !counted[at] && l.closers[at] == nil && l.refusals[at] == nil {
				counted[at] = true
				total += map[rig.Kind]time.Duration{
					rig.Kafka: (jvmStart + o.warmTime) * time.Duration(c.nodes), rocketMQ: jvmStart + o.warmTime/2,
				}[kind]
			}
		}
	}
	return total
}
