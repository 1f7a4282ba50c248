package manual

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

var repository = os.DirFS(root)

// repositoryFiles lists the files of the checkout, without what is built, downloaded or written by a broker.
func repositoryFiles(t *testing.T) (names []string) {
	check(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{".git", "bin", "dist", "data"}, name) || entry.Name() == "node_modules"):
			return fs.SkipDir
		case entry.Type().IsRegular():
			names = append(names, name)
		}
		return nil
	}))
	return names
}

func read(t *testing.T, name string) []byte {
	content, err := fs.ReadFile(repository, name)
	check(t, err)
	return content
}

// An outline is what the tests need of a Markdown file.
type outline struct {
	anchors []string // of the headings, as GitHub makes them
	links   []string
	spans   []string // of code
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

func parseOutline(source []byte) (o outline) {
	repeats := map[string]int{}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // it returns no error of its own
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			o.links = append(o.links, string(node.Destination))
		case *ast.Image:
			o.links = append(o.links, string(node.Destination))
		case *ast.CodeSpan:
			o.spans = append(o.spans, strings.ReplaceAll(plainText(node, source), "\n", " "))
		case *ast.Heading:
			anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(plainText(node, source)), ""), " ", "-")
			repeats[anchor]++
			if n := repeats[anchor]; n > 1 {
				anchor = fmt.Sprint(anchor, "-", n-1)
			}
			o.anchors = append(o.anchors, anchor)
		}
		return ast.WalkContinue, nil
	})
	return o
}

func plainText(node ast.Node, source []byte) string {
	if t, ok := node.(*ast.Text); ok {
		return string(t.Value(source))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

// resolve checks a link in the file from. Links to other sites pass unchecked.
func resolve(files fs.FS, from, link string) error {
	u, err := url.Parse(link)
	if err != nil || u.IsAbs() {
		return err
	}
	target := from
	if u.Path != "" {
		target = path.Join(path.Dir(from), u.Path)
	}
	if u.Fragment == "" {
		_, err = fs.Stat(files, target)
		return err
	}
	source, err := fs.ReadFile(files, target)
	if err == nil && !slices.Contains(parseOutline(source).anchors, u.Fragment) {
		return fmt.Errorf("%s has no such heading", target)
	}
	return err
}

func TestLinksResolve(t *testing.T) {
	for _, name := range repositoryFiles(t) {
		if path.Ext(name) != ".md" {
			continue
		}
		for _, link := range parseOutline(read(t, name)).links {
			if err := resolve(repository, name, link); err != nil {
				t.Errorf("%s: %s: %v", name, link, err)
			}
		}
	}
}

func TestABrokenLinkIsNoticed(t *testing.T) {
	files := fstest.MapFS{"a/page.md": {Data: []byte("# Kafka's `log.dirs`\n## Twice\n## Twice\n```sh\n# comment\n```\n")}}
	for link, resolves := range map[string]bool{
		"page.md": true, "../a": true, "#kafkas-logdirs": true, "page.md#twice-1": true, "https://example.com/none": true,
		"other.md": false, "a/page.md": false, "#comment": false, "page.md#twice-2": false,
	} {
		if err := resolve(files, "a/page.md", link); (err == nil) != resolves {
			t.Errorf("%s: got %v", link, err)
		}
	}
	if links := parseOutline([]byte("| A |\n|---|\n| [a](b.md) ![c](d.svg) |\n")).links; !slices.Equal(links, []string{"b.md", "d.svg"}) {
		t.Errorf("a table's links are %q", links)
	}
}

// docsPath matches a file under docs, with any anchor, unless it is the end of a longer path or of a URL.
var docsPath = regexp.MustCompile(`(?m)(?:^|[^\w/]|\.\./)(docs/[\w/-]+\.\w+(?:#[\w-]+)?)`)

func TestPagesNamedInCodeExist(t *testing.T) {
	for _, name := range repositoryFiles(t) {
		content := read(t, name)
		if !bytes.Contains(content, []byte("docs/")) {
			continue
		}
		for _, match := range docsPath.FindAllSubmatch(content, -1) {
			if err := resolve(repository, "README.md", string(match[1])); err != nil {
				t.Errorf("%s: %s: %v", name, match[1], err)
			}
		}
	}
}

// An operator finds a remedy by searching the page for the message, so the page must follow when a message is reworded.
// Every code span of three words or more counts as a message, unless it is a command. In one, ... stands for any text.
func TestQuotedMessagesAreInTheSource(t *testing.T) {
	var source []byte
	for _, name := range repositoryFiles(t) {
		if path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "test/") {
			source = append(source, read(t, name)...)
		}
	}
	for _, span := range parseOutline(read(t, "docs/guide/troubleshooting.md")).spans {
		if len(strings.Fields(span)) < 3 || strings.HasPrefix(span, "millrace ") {
			continue
		}
		for part := range strings.SplitSeq(span, "...") {
			if !bytes.Contains(source, []byte(strings.TrimSpace(part))) {
				t.Errorf("no message has %q", part)
			}
		}
	}
}
