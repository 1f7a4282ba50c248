//go:build dist && linux

package dist

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func testTestcontainers(t *testing.T, img *image) {
	recipe := read(t, checkout, "scripts/testcontainers/MillraceContainer.java")
	find := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(recipe)
		if match == nil {
			t.Fatalf("the recipe has no %s", pattern)
		}
		return match[1]
	}
	file := find(`SETTINGS = "(.*)"`)
	h := newHost(t)
	c := img.create(t, h)
	kafka := h.publish(t, "127.0.0.1:0", c.ip+":"+find(`KAFKA_PORT = (\d+)`))
	http := h.publish(t, "127.0.0.1:0", c.ip+":"+find(`HTTP_PORT = (\d+)`))
	c.cmd = strings.Split(strings.NewReplacer(`"`, "", "SETTINGS", file).Replace(find(`withCommand\((.*)\)`)), ", ")
	p := c.start(t)
	eventually(t, func() error {
		if !strings.Contains(read(t, p.output), "waiting until") {
			return errors.New("the broker does not wait")
		}
		return nil
	})
	write(t, c.root+file, fmt.Sprintf(strings.ReplaceAll(find(`String.format\("(.*)"`), `\n`, "\n"), kafka))
	eventually(t, func() error { return h.get(http, find(`forHttp\("(.*?)"`)) })
	contains(t, h.kcat(t, "", "-b", kafka, "-L"), " at "+kafka)
	h.roundTrip(t, kafka, "hello")
	p.stop(t)
}

// expectReplicated has a client in the cluster's network write and read, while each node restarts in turn.
func expectReplicated(t *testing.T, nodes []*container, ready func(*container) error, client *container, brokers string) {
	t.Helper()
	var running []*process
	for _, node := range nodes {
		running = append(running, node.start(t))
	}
	for _, node := range nodes {
		eventually(t, func() error { return ready(node) })
	}
	client.millrace(t, "", "topic", "create", "rolled", "--replicas", "3", "-b", brokers)
	var written strings.Builder
	for i, node := range nodes {
		running[i].stop(t)
		record := fmt.Sprintln("without node", i)
		client.millrace(t, record, "produce", "rolled", "-b", brokers)
		written.WriteString(record)
		running[i] = node.start(t)
		eventually(t, func() error { return ready(node) })
	}
	if got := client.millrace(t, "", "consume", "rolled", "-b", brokers); got != written.String() {
		t.Errorf("read %q, want %q", got, written.String())
	}
}

func testCompose(t *testing.T, img *image) {
	var file struct {
		Services map[string]struct {
			Environment map[string]string
			Ports       []string
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, checkout, "scripts/compose.yaml")), &file))
	h := newHost(t)
	named := map[string]*container{"client": img.create(t, h)}
	var nodes []*container
	var inside, outside []string
	for _, name := range slices.Sorted(maps.Keys(file.Services)) {
		c := img.create(t, h)
		for variable, value := range file.Services[name].Environment {
			c.env = append(c.env, variable+"="+value)
		}
		for i, ports := range file.Services[name].Ports {
			split := strings.LastIndex(ports, ":")
			if address := h.publish(t, ports[:split], c.ip+ports[split:]); i == 0 {
				outside = append(outside, address)
			}
		}
		named[name], nodes, inside = c, append(nodes, c), append(inside, name+":9092")
	}
	resolve(t, named)
	expectReplicated(t, nodes, (*container).healthy, named["client"], strings.Join(inside, ","))
	for _, address := range outside {
		contains(t, h.kcat(t, "", "-b", address, "-L"), " at "+outside[0], " at "+outside[1], " at "+outside[2])
	}
	h.roundTrip(t, outside[0], "host")
}

type labels map[string]string

// object has the fields that are looked at, of any kind of Kubernetes object.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		ClusterIP       string `yaml:"clusterIP"`
		PublishNotReady bool   `yaml:"publishNotReadyAddresses"`
		MaxUnavailable  int    `yaml:"maxUnavailable"`
		ServiceName     string `yaml:"serviceName"`
		PodManagement   string `yaml:"podManagementPolicy"`
		Replicas        int
		Selector        struct {
			Match labels `yaml:"matchLabels"`
			Plain labels `yaml:",inline"`
		}
		Template struct {
			Metadata struct{ Labels labels }
			Spec     struct {
				Security struct {
					Group int `yaml:"fsGroup"`
				} `yaml:"securityContext"`
				Containers []podContainer
			}
		}
	}
}

type podContainer struct {
	Env []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Mounts    []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

// environment expands fields and $(NAME) as the kubelet does.
func (p podContainer) environment(fields map[string]string) (env []string) {
	var known []string
	for _, e := range p.Env {
		value := strings.NewReplacer(known...).Replace(e.Value) + fields[e.From.Field.Path]
		env, known = append(env, e.Name+"="+value), append(known, "$("+e.Name+")", value)
	}
	return env
}

func (p podContainer) ask(from *host, c *container, what probe) error {
	for _, port := range p.Ports {
		if port.Name == what.Get.Port {
			return from.get(fmt.Sprint(c.ip, ":", port.Number), what.Get.Path)
		}
	}
	return fmt.Errorf("no port is named %q", what.Get.Port)
}

func readObjects(t *testing.T) map[string]object {
	t.Helper()
	objects := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, checkout, "scripts/kubernetes.yaml"))); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
}

func testKubernetes(t *testing.T, img *image) {
	objects := readObjects(t)
	set, budget := objects["StatefulSet/millrace"].Spec, objects["PodDisruptionBudget/millrace"].Spec
	headless := objects["Service/"+set.ServiceName].Spec
	if set.PodManagement != "Parallel" || headless.ClusterIP != "None" || !headless.PublishNotReady || budget.MaxUnavailable != 1 {
		t.Fatal("the pods would not start together, find each other before they are ready, or be evicted one at a time")
	}
	for _, selector := range []labels{
		set.Selector.Match, budget.Selector.Match, headless.Selector.Plain,
		objects["Service/millrace"].Spec.Selector.Plain,
	} {
		if !maps.Equal(selector, set.Template.Metadata.Labels) {
			t.Errorf("%v does not select the pods", selector)
		}
	}

	h, pod := newHost(t), set.Template.Spec.Containers[0]
	named := map[string]*container{"client": img.create(t, h)}
	var nodes []*container
	var brokers []string
	for ordinal := range set.Replicas {
		name := fmt.Sprint("millrace-", ordinal)
		c := img.create(t, h, pod.environment(map[string]string{
			"metadata.name": name, "metadata.namespace": "streams", "metadata.labels['apps.kubernetes.io/pod-index']": fmt.Sprint(ordinal),
		})...)
		// A new ext4 volume belongs to root, and to the pod's group.
		volume := c.root + pod.Mounts[0].Path
		must(t, errors.Join(os.Chown(volume, 0, set.Template.Spec.Security.Group), os.Chmod(volume, os.ModeSetgid|0o775),
			os.Mkdir(volume+"/lost+found", 0o700)))
		named[name+"."+set.ServiceName+".streams.svc.cluster.local"] = c
		nodes, brokers = append(nodes, c), append(brokers, c.ip+":9092")
	}
	resolve(t, named)

	// Alive, and not ready, while the others are yet to be scheduled.
	first := nodes[0].start(t)
	eventually(t, func() error { return pod.ask(h, nodes[0], pod.Liveness) })
	if pod.ask(h, nodes[0], pod.Readiness) == nil {
		t.Error("one node alone is ready")
	}
	must(t, first.cmd.Process.Kill())
	_ = first.cmd.Wait() // it was killed
	expectReplicated(t, nodes, func(c *container) error { return pod.ask(h, c, pod.Readiness) }, named["client"], strings.Join(brokers, ","))
}
