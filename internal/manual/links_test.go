// Package manual has only tests, which check the project's Markdown files.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryRelativeLinkResolves(t *testing.T) {
	root := os.DirFS("../..")
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		pages, err := fs.Glob(root, pattern)
		if err != nil || len(pages) == 0 {
			t.Fatalf("found no %s (%v)", pattern, err)
		}
		for _, page := range pages {
			for _, target := range brokenLinks(t, root, page) {
				t.Errorf("%s links to %s, which does not exist", page, target)
			}
		}
	}
}

func TestAMissingFileOrHeadingIsABrokenLink(t *testing.T) {
	root := fstest.MapFS{
		"README.md": {Data: []byte("## The API's `rate`\n```sh\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Top\n[a](#top) [b](../README.md#the-apis-rate) [c](https://example.com) `[d](code)`\n" +
			"[e](gone.md) [f](#gone) [g](../README.md#comment)\n")},
	}
	want := []string{"gone.md", "#gone", "../README.md#comment"}
	if got := brokenLinks(t, root, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func brokenLinks(t *testing.T, root fs.FS, page string) []string {
	t.Helper()
	var broken []string
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, root, page), ""), -1) {
		target := match[1]
		if strings.Contains(target, "://") {
			continue
		}
		name, anchor, _ := strings.Cut(target, "#")
		file := page
		if name != "" {
			file = path.Join(path.Dir(page), name)
		}
		_, err := fs.Stat(root, file)
		if err != nil || anchor != "" && !slices.Contains(anchors(prose(t, root, file)), anchor) {
			broken = append(broken, target)
		}
	}
	return broken
}

// prose returns a page without its code blocks, whose comments look like headings.
func prose(t *testing.T, root fs.FS, page string) string {
	t.Helper()
	text, err := fs.ReadFile(root, page)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlock.ReplaceAllString(string(text), "")
}

// anchors names each heading as GitHub does.
func anchors(text string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
