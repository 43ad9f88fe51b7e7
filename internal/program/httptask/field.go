package httptask

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// maxCount is the largest whole number that a float64 holds exactly.
const maxCount = 1 << 53

// member finds the top-level field that has exactly this name.
func member(document []byte, name string) gjson.Result {
	return gjson.GetBytes(document, gjson.Escape(name))
}

// Find reads a path as a field's exact name first, since a column such as
// Price incl. VAT means something else in gjson's syntax.
func Find(document []byte, path string) gjson.Result {
	value := member(document, path)
	if !value.Exists() {
		value = gjson.GetBytes(document, withoutWildcards(path))
	}
	if !value.Exists() && strings.Contains(path, "[") {
		value = gjson.GetBytes(document, withoutWildcards(WithDots(path)))
	}
	return value
}

var wildcardEscaper = strings.NewReplacer(`\\`, `\\`, `\*`, `\*`, `\?`, `\?`, `*`, `\*`, `?`, `\?`)

// withoutWildcards makes * and ? part of a name, so that *Amount never finds Discount Amount.
func withoutWildcards(path string) string {
	if strings.Contains(path, `"`) { // they may be in a query's pattern
		return path
	}
	return wildcardEscaper.Replace(path)
}

var subscript = regexp.MustCompile(`\[(?:(\d+)|"([\w-]+)"|'([\w-]+)')\]`)

// WithDots turns items[0].id, as most languages write it, into gjson's items.0.id.
func WithDots(path string) string {
	if strings.ContainsAny(path, `({\`) || strings.Contains(path, ".[") { // these brackets may be gjson's own
		return path
	}
	dotted := subscript.ReplaceAllString(path, ".$1$2$3")
	if strings.HasPrefix(path, "[") {
		return strings.TrimPrefix(dotted, ".")
	}
	return dotted
}

// field finds a path in a document. gjson alone would read on through
// broken JSON and return whatever it found.
func field(document []byte, path string) (gjson.Result, error) {
	if !json.Valid(document) {
		return gjson.Result{}, notJSON(path)
	}
	value := Find(document, path)
	switch {
	case !value.Exists():
		return value, missingField(path)
	case value.Type == gjson.Null:
		return value, fmt.Errorf("field %q is null", path)
	}
	return value, nil
}

// ErrMissing ends the error for a field that a payload lacks.
var ErrMissing = errors.New("is missing")

func missingField(path string) error { return fmt.Errorf("field %q %w", path, ErrMissing) }

func notJSON(path string) error {
	return fmt.Errorf("field %q cannot be read from text that is not JSON", path)
}

// scalarField reads a string, number or boolean.
func scalarField(document []byte, path string) (string, error) {
	value, err := field(document, path)
	if value.Type == gjson.JSON {
		return "", fmt.Errorf("field %q is an object or an array; it must be a string or a number", path)
	}
	return value.String(), err
}

// textField is scalarField for a field that may not be empty.
func textField(document []byte, path string) (string, error) {
	text, err := scalarField(document, path)
	if err == nil && text == "" {
		return "", fmt.Errorf("field %q is empty", path)
	}
	return text, err
}

// optionalTextField is textField, except that a field may be missing, null or empty.
func optionalTextField(document []byte, path string) (string, error) {
	if Find(document, path).String() == "" && json.Valid(document) {
		return "", nil
	}
	return textField(document, path)
}

// countField reads a whole number that is not negative, quoted or not.
func countField(document []byte, path string) (int64, error) {
	text, err := textField(document, path)
	if err != nil {
		return 0, err
	}
	count, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || count < 0 || count > maxCount || count != math.Trunc(count) {
		return 0, fmt.Errorf("field %q must be a whole number from 0 to %d", path, int64(maxCount))
	}
	return int64(count), nil
}
