package httptask

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/redact"
)

// A Template builds JSON from a payload's fields. A field fills one value, or
// part of one string, whatever it holds. The zero value is empty, and is added to in order.
type Template struct {
	parts []templatePart
}

// A templatePart is a piece whose text is JSON.
type templatePart struct {
	piece
	inString bool
}

// AddJSON adds JSON that holds no placeholder.
func (t *Template) AddJSON(text string) {
	t.parts = append(t.parts, templatePart{piece: piece{text: text}})
}

// AddString adds a string that may hold {{field}} placeholders. Its errors never quote it.
func (t *Template) AddString(text string) error {
	pieces, err := parsePieces(text)
	if err != nil {
		return err
	}
	if len(pieces) == 1 && pieces[0].text == "" { // a placeholder alone keeps its field's type
		t.parts = append(t.parts, templatePart{piece: pieces[0]})
		return nil
	}
	t.AddJSON(`"`)
	for _, p := range pieces {
		p.text = escapeJSON(p.text)
		t.parts = append(t.parts, templatePart{piece: p, inString: true})
	}
	t.AddJSON(`"`)
	return nil
}

// Tokens estimates the tokens of the template's own text, which every call carries.
func (t *Template) Tokens() int64 {
	var blank strings.Builder
	for _, part := range t.parts {
		if blank.WriteString(part.text); part.path != "" && !part.inString {
			blank.WriteString(`""`)
		}
	}
	return valueTokens(gjson.Parse(blank.String()), 0)
}

// addCredentials adds the fixed strings that stand under a name such as api_key.
func (t *Template) addCredentials(secrets redact.Secrets, isCredential func(name string) bool) {
	for i := 1; i < len(t.parts); i++ {
		before, isKey := strings.CutSuffix(t.parts[i-1].text, `":`)
		name := before[strings.LastIndexByte(before, '"')+1:]
		if isKey && !t.parts[i-1].inString && t.parts[i].text == `"` && isCredential(name) && t.parts[i+1].inString && t.parts[i+1].path == "" {
			secrets[gjson.Parse(`"`+t.parts[i+1].text+`"`).Str] = "[" + name + "]"
		}
	}
}

func (t *Template) fill(v values) ([]byte, error) {
	valid := json.Valid(v.payload)
	var out []byte
	for _, part := range t.parts {
		out = append(out, part.text...)
		if part.path == "" {
			continue
		}
		if !valid && !v.hasMemberFor(part.piece) {
			return nil, notJSON(part.path)
		}
		value, err := part.fill(v)
		if err != nil {
			return nil, err
		}
		out = append(out, value...)
	}
	return out, nil
}

func (p templatePart) fill(v values) (string, error) {
	value := Find(v.payload, p.path)
	if v.hasMemberFor(p.piece) {
		value = gjson.Parse(`"` + escapeJSON(v.member) + `"`)
	}
	text := value.Raw
	if value.Type == gjson.String || value.Type == gjson.Null {
		text = value.Str
	}
	switch {
	case !value.Exists():
		return "", missingField(p.path)
	case p.inString && value.Type == gjson.Null:
		return "", fmt.Errorf("field %q is null", p.path)
	case p.inString && p.number:
		return p.asNumber(text)
	case p.inString:
		return escapeJSON(text), nil
	case p.number:
		number, err := p.asNumber(text)
		return cmp.Or(number, "null"), err
	case !json.Valid([]byte(value.Raw)): // a gjson modifier can give any text
		return "", fmt.Errorf("field %q is not JSON", p.path)
	}
	return value.Raw, nil
}

// escapeJSON gives text as it stands between a JSON string's quotes.
func escapeJSON(text string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always has a JSON form
	return string(out.Bytes()[1 : out.Len()-len("\"\n")])
}
