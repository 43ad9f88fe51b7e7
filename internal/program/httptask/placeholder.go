package httptask

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/table"
)

// numberSuffix ends a placeholder whose text is sent as a number, since a CSV cell is always text.
const numberSuffix = "|number"

// A piece is fixed text followed by the placeholder, if any, that ends it.
type piece struct {
	text   string
	path   string // "" if no placeholder follows
	number bool
}

// values are what the placeholders of one call are filled from.
type values struct {
	payload   []byte
	id        string
	member    string // "" for a task with no pool
	hasLookup bool
	row       table.Row // nil for a call that is not made, in which a column's path stands for its cell
}

// cellFor gives the cell that a placeholder names, if it names one.
func (v values) cellFor(p piece) (cell string, found bool) {
	column, found := p.column()
	return cmp.Or(v.row[column], p.path), found && v.hasLookup
}

func (v values) hasMemberFor(p piece) bool { return p.path == memberPath && v.member != "" }

// parsePieces reads the {{path}} placeholders of a URL, a header or a string
// in a body. Its errors never quote the text, as it may hold secrets.
func parsePieces(text string) ([]piece, error) {
	var pieces []piece
	var fixed strings.Builder
	for text != "" {
		before, after, opened := strings.Cut(text, "{{")
		fixed.WriteString(before)
		if !opened {
			break
		}
		if rest, escaped := strings.CutPrefix(after, "{{"); escaped {
			fixed.WriteString("{{")
			text = rest
			continue
		}
		inside, rest, closed := strings.Cut(after, "}}")
		path, number := strings.CutSuffix(strings.TrimSpace(inside), numberSuffix)
		if path = strings.TrimSpace(path); !closed || path == "" || path[0] == '{' || path[0] == '.' {
			return nil, errors.New("a placeholder is written {{field}}; write {{{{ for the two braces themselves")
		}
		pieces, text = append(pieces, piece{text: fixed.String(), path: path, number: number}), rest
		fixed.Reset()
	}
	if fixed.Len() > 0 {
		pieces = append(pieces, piece{text: fixed.String()})
	}
	return pieces, nil
}

// Literal writes text so that no part of it is read as a placeholder.
func Literal(text string) string { return strings.ReplaceAll(text, "{{", "{{{{") }

// SplitAround gives the fixed text before, between and after each {{name}}. It refuses any other placeholder.
func SplitAround(text, name string) ([]string, error) {
	pieces, err := parsePieces(text)
	fixed := []string{""}
	for _, p := range pieces {
		if p.path != "" && (p.path != name || p.number) {
			return nil, fmt.Errorf("the only placeholder here is {{%s}}; write {{{{ for the two braces themselves", name)
		}
		if fixed[len(fixed)-1] = p.text; p.path != "" {
			fixed = append(fixed, "")
		}
	}
	return fixed, err
}

// fillText gives the placeholder's value for a URL or a header. It may be empty.
func (p piece) fillText(v values) (text string, err error) {
	if cell, found := v.cellFor(p); found {
		return cell, nil
	}
	if text = v.member; !v.hasMemberFor(p) {
		text, err = scalarField(v.payload, p.path)
	}
	if err != nil || !p.number {
		return text, err
	}
	return p.asNumber(text)
}

// asNumber checks that text is a JSON number, or empty.
func (p piece) asNumber(text string) (string, error) {
	if text = strings.TrimSpace(text); text != "" && (!json.Valid([]byte(text)) || gjson.Parse(text).Type != gjson.Number) {
		return "", fmt.Errorf("field %q must be a number such as 12 or 0.5", p.path)
	}
	return text, nil
}
