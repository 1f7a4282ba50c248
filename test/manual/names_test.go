package manual

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	// sourcePath matches a Go file, or a file or directory with its path. It may hold a * for any name.
	sourcePath = regexp.MustCompile(`^[\w.*-]+(\.go|(/[\w.*-]+)+)$`)
	// qualifiedName matches package.Name and Type.Method. A capital letter tells them from settings and files.
	qualifiedName = regexp.MustCompile(`^(\w*[A-Z]\w*\.\w+|\w+\.\w*[A-Z]\w*)$`)
)

// The pages for contributors lead through the source, so they must follow when it is moved or renamed.
// They give paths from the top of the repository.
func TestSourceNamedInPagesExists(t *testing.T) {
	declared := declaredNames(t)
	pages, err := fs.Glob(repository, "docs/internals/*.md")
	check(t, err)
	for _, page := range append(pages, "docs/contributing.md") {
		for _, span := range parseOutline(read(t, page)).spans {
			switch {
			case strings.HasPrefix(span, "bin/"): // what is built
			case sourcePath.MatchString(span):
				if found, _ := fs.Glob(repository, span); found == nil {
					t.Errorf("%s: there is no file or directory %s", page, span)
				}
			case qualifiedName.MatchString(span) && !declared[span]:
				t.Errorf("%s: nothing declares %s", page, span)
			}
		}
	}
}

// declaredNames has package.Name for every function and type outside tests, and Type.Method for every method.
func declaredNames(t *testing.T) map[string]bool {
	declared := map[string]bool{}
	for _, name := range repositoryFiles(t) {
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, read(t, name), parser.SkipObjectResolution)
		check(t, err)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				declared[file.Name.Name+"."+node.Name.Name] = true
			case *ast.FuncDecl:
				owner := file.Name.Name
				if node.Recv != nil {
					owner = typeName(node.Recv.List[0].Type)
				}
				declared[owner+"."+node.Name.Name] = true
			}
		}
	}
	return declared
}

// typeName is the T of a receiver such as *T[P].
func typeName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if identifier, ok := node.(*ast.Ident); ok {
			return identifier.Name
		}
	}
	return ""
}
