package compare

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/report"
	"millrace/test/rig"
)

// brokerKey identifies a broker in the pool.
type brokerKey struct {
	kind  rig.Kind
	nodes int
	tls   bool
}

// pooled is a running broker: a subject if it speaks Kafka's protocol, and otherwise a peer.
type pooled struct {
	subject *harness.Subject
	peer    *peer.Broker
	close   func() error
}

// pool starts and warms each broker when a case first needs it, and keeps it for the later ones.
type pool struct {
	*harness.Session
	options     *options
	brokers     map[brokerKey]*pooled
	startErrors map[brokerKey]error // such a broker is not tried again
	tools       *peer.Tools
	warming     time.Duration // spent on starting brokers so far
	diskRate    float64       // in bytes per second, once measured
}

// caseRun is one case under way.
type caseRun struct {
	*pool
	benchCase
	rate     int // of requests in a latency round
	cleanups []func() error
}

// subject returns the pool's subject for a kind, or nil if it has none.
func (r *caseRun) subject(kind rig.Kind) *harness.Subject {
	if b := r.brokers[r.brokerFor(kind)]; b != nil {
		return b.subject
	}
	return nil
}

func (p *pool) measure(ctx context.Context, c benchCase, t report.Table) (err error) {
	o, rounds := p.options, map[rig.Kind]roundFunc{}
	c.work.partitions, c.work.Connections = o.scaled(c.work.partitions), o.scaled(c.work.Connections)
	r := &caseRun{pool: p, benchCase: c, rate: o.rate}
	defer func() {
		for kind := range t.Stopped { // the next case starts it anew
			err = errors.Join(err, p.drop(c.brokerFor(kind)))
		}
		for _, cleanup := range r.cleanups {
			if err := cleanup(); err != nil {
				p.Say("%s: could not clean up: %v", c.name, err)
			}
		}
	}()
	for _, kind := range c.chosenKinds(o) {
		err := p.start(ctx, c.brokerFor(kind))
		if err == nil {
			rounds[kind], err = c.prepare(ctx, r, kind)
		}
		if err != nil && p.DropOut(ctx, t, kind, err) != nil {
			return err
		}
	}
	turn := func(kind rig.Kind) (report.Figures, error) {
		f, err := rounds[kind]()
		if sub := r.subject(kind); sub != nil {
			err = sub.Explain(err)
		}
		return f, err
	}
	for i := 0; i <= c.work.repeats && err == nil; i++ {
		err = p.TakeTurns(ctx, t, c.chosenKinds(o), c.warmUps(o), turn)
	}
	return err
}

func (p *pool) start(ctx context.Context, key brokerKey) (err error) {
	if key.nodes == 0 || key.kind == report.Bare || key.kind == report.Disk || p.brokers[key] != nil || p.startErrors[key] != nil {
		return p.startErrors[key]
	}
	defer func(began time.Time) { p.warming += time.Since(began) }(time.Now())
	p.Say("starting and warming %s on %d node(s)", key.kind, key.nodes)
	if key.kind == report.RocketMQ || key.kind == report.NATS {
		err = p.startPeer(ctx, key)
	} else {
		err = p.startSubject(ctx, key)
	}
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n") // later cases need not repeat the broker's output
		p.startErrors[key] = errors.New(reason)
		err = errors.Join(err, p.drop(key))
	}
	return err
}

func (p *pool) startSubject(ctx context.Context, key brokerKey) error {
	var adjust []harness.Adjustment
	if key.tls {
		adjust = append(adjust, withTLS)
	}
	if key.kind == report.Nisshi {
		adjust = append(adjust, func(_ *harness.Subject, node *rig.Options) error {
			node.Command = peer.NisshiCommand
			return nil
		})
	}
	sub, err := p.Prepare(key.kind, key.nodes, adjust...)
	if err != nil {
		return err
	}
	p.brokers[key] = &pooled{subject: sub, close: sub.Discard}
	if key.kind == report.Nisshi {
		return sub.Launch() // making a topic waits for it
	}
	if err := sub.Run(); err != nil {
		return err
	}
	p.Say("%s runs as %v on %v", key.kind, sub.Processes(), sub.Seeds())
	if key.kind != rig.Kafka {
		return nil // each case's discarded round is enough
	}
	// Each pass has a new topic, as each round will: the first rare event undoes much of a JVM's compiled code.
	return sub.Explain(p.warm(sub.Processes(), p.options.WarmTime*time.Duration(key.nodes), func() error {
		return sub.WithWriter(ctx, basePartitions, nil, smallWork.Shape, func(w *load.Writer) error { return exercise(ctx, p.options, w) })
	}))
}

// exercise takes a broker through the paths that the cases use. A JVM compiles what is called often,
// so most of the time goes to small requests.
func exercise(ctx context.Context, o *options, w *load.Writer) error {
	const parts = 4 // of a round
	slice := o.roundTime / parts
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
	if err := harness.Verify(ctx, w, 32<<10); err != nil {
		return err
	}
	_, err := w.Tail(ctx, 1000, o.roundTime, 3)
	w.Mark()
	return err
}

func (p *pool) warm(jvms host.Processes, limit time.Duration, pass func() error) error {
	share, err := harness.WarmUntilCompiled(jvms, limit, pass)
	if err == nil {
		p.Say("in the last pass of warming, the compiler took %.0f%% of the CPU", 100*share)
	}
	return err
}

func (p *pool) startPeer(ctx context.Context, key brokerKey) error {
	dir, err := os.MkdirTemp(p.Dir, string(key.kind)+"-")
	if err != nil {
		return err
	}
	start := peer.StartNATS
	if key.kind == report.RocketMQ {
		start = peer.StartRocketMQ
	}
	b, err := start(dir)
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	p.brokers[key] = &pooled{peer: b, close: func() error { b.Close(); return os.RemoveAll(dir) }}
	if key.kind == report.NATS {
		return nil
	}
	var began time.Time
	o := p.options
	for _, shape := range []peer.Shape{{RecordBytes: 1 << 10, BatchRecords: 15}, {RecordBytes: 100, BatchRecords: 1}} {
		shape.Partitions, shape.Connections, shape.InFlight = basePartitions, baseWork.Connections, load.MaxInFlight
		if err := b.Open(ctx, shape); err != nil {
			return err
		}
		limit := o.WarmTime / 8
		if !began.IsZero() {
			limit = o.WarmTime/2 - time.Since(began)
		}
		began = time.Now()
		err := p.warm(host.Processes{b.Server(), b.Driver()}, limit, func() error {
			_, err := b.Flood(ctx, 2*o.roundTime)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pool) drop(key brokerKey) error {
	b := p.brokers[key]
	if b == nil {
		return nil
	}
	delete(p.brokers, key)
	return b.close()
}

// dropMillrace lets the case after a failure begin with a new broker.
func (p *pool) dropMillrace() (err error) {
	for key, b := range p.brokers {
		if b.subject != nil && key.kind != rig.Kafka {
			err = errors.Join(err, p.drop(key))
		}
	}
	return err
}

// keepOnly ends whatever none of the cases needs.
func (p *pool) keepOnly(cases []benchCase) (err error) {
	for key := range p.brokers {
		if !slices.ContainsFunc(cases, func(c benchCase) bool { return c.needs(p.options, key) }) {
			err = errors.Join(err, p.drop(key))
		}
	}
	if p.tools != nil && !slices.ContainsFunc(cases, benchCase.usesTools) {
		p.tools.Close()
		p.tools = nil
	}
	return err
}

// estimate is for two cores, with every warm-up taking all the time that it may.
func (p *pool) estimate(cases []benchCase) (total time.Duration) {
	const jvmStart = 8 * time.Second
	o, counted := p.options, map[brokerKey]bool{}
	for _, c := range cases {
		for _, kind := range c.chosenKinds(o) {
			total += time.Duration(c.seconds * float64(time.Second) * float64(o.Rounds+c.warmUps(o)) * max(o.roundTime.Seconds(), 0.5))
			if key := c.brokerFor(kind); !counted[key] && p.brokers[key] == nil && p.startErrors[key] == nil {
				counted[key] = true
				total += map[rig.Kind]time.Duration{
					rig.Kafka: (jvmStart + o.WarmTime) * time.Duration(c.nodes), report.RocketMQ: jvmStart + o.WarmTime/2,
				}[kind]
			}
		}
	}
	return total
}
