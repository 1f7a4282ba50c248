package console

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"net/http"
	"path"
	"time"

	"github.com/zeebo/xxh3"
)

//go:embed web/index.html web/*.js web/*.css web/*.svg web/uplot/*.js web/uplot/*.css web/uplot/LICENSE
var assets embed.FS

// contentTypes spares the mime package's reading of the system's tables, which may also disagree.
var contentTypes = map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

// serveAsset serves an embedded file. It checks no access, since the files are the same in every binary.
func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := assets.ReadFile("web/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", cmp.Or(contentTypes[path.Ext(name)], "text/plain")+"; charset=utf-8")
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, xxh3.Hash(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
