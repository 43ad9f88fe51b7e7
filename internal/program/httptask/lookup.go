package httptask

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/table"
)

// In a task with a lookup, a path that starts with lookupPrefix means a column and not a field of the payload.
const lookupPrefix = "lookup."

// A Lookup gives each call a row of the operator's file, to fill {{lookup.COLUMN}}.
type Lookup struct {
	// By is the path of the payload's field that has the row's key, or task.key for the pool's member.
	By string
	// Rows is set by UseFile. It is nil for a command that calls no API.
	Rows *table.View
}

// column gives the column that the placeholder names, if its task has a lookup.
func (p piece) column() (name string, found bool) { return strings.CutPrefix(p.path, lookupPrefix) }

func (t *Task) isColumn(path string) bool {
	return t.Lookup != nil && strings.HasPrefix(path, lookupPrefix)
}

// LooksUpMember tells whether the row is that of the pool's member.
func (t *Task) LooksUpMember() bool {
	return t.Lookup != nil && t.Lookup.By == memberPath && t.Pool() != nil
}

func columnsOf(pieces []piece) (columns []string) {
	for _, p := range pieces {
		if column, found := p.column(); found {
			columns = append(columns, column)
		}
	}
	return columns
}

func (l LiveText) pieces() (all []piece) {
	for _, part := range l {
		pieces, _ := parsePieces(part.Text) // the config has checked it
		all = append(all, pieces...)
	}
	return all
}

// Columns lists the columns that the task reads, sorted and once each.
func (t *Task) Columns() []string {
	if t.Lookup == nil {
		return nil
	}
	pieces := slices.Concat(t.URL.host, t.Sign.pieces())
	for _, part := range t.URL.parts {
		pieces = append(pieces, part.piece)
	}
	for name := range t.Headers {
		pieces = append(pieces, t.headerPieces(name)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(columnsOf(pieces))))
}

// CheckLookup reports a lookup that does not fit the rest of its task.
func (t *Task) CheckLookup() error {
	switch {
	case t.Lookup.By == memberPath && t.Pool() == nil:
		return errors.New(memberPath + " is a pool's member, and none of the task's limits has any_of")
	case t.Template != nil && slices.ContainsFunc(t.Template.parts, func(p templatePart) bool { return t.isColumn(p.path) }):
		return errors.New("a column may stand in the url, in headers and in sign, but not in the body")
	case len(t.Columns()) == 0:
		return errors.New("is not used; write {{lookup.COLUMN}} in the url, in a header or in sign")
	}
	return nil
}

// UseFile has the lookup take its rows from a file, and holds that file to what the task needs of it.
func (t *Task) UseFile(file *table.File) (err error) {
	var members []string
	if t.LooksUpMember() {
		members = t.Pool()
	}
	t.Lookup.Rows, err = file.View(t.Columns(), t.rowChecker(), members...)
	return err
}

// rowChecker gives a check that a row's cells can stand where the task has them.
func (t *Task) rowChecker() func(table.Row) error {
	hostColumns, signColumns := columnsOf(t.URL.host), columnsOf(t.Sign.pieces())
	headerColumns := map[string][]string{}
	for name := range t.Headers {
		headerColumns[name] = columnsOf(t.headerPieces(name))
	}
	names := slices.Sorted(maps.Keys(headerColumns))
	return func(row table.Row) error {
		v := values{member: anyMember, hasLookup: true, row: row}
		for _, column := range hostColumns {
			if !isHostText(row[column]) {
				return fmt.Errorf("column %q may hold only a host's name and port, in ASCII, with no https://, path or user", column)
			}
		}
		if len(hostColumns) > 0 && !t.URL.hasValidHost(v) {
			return fmt.Errorf("column %q does not give the url a valid host and port", strings.Join(hostColumns, `" or "`))
		}
		for _, part := range t.URL.parts {
			if column, found := part.column(); found {
				if _, err := part.fill(v); err != nil {
					return fmt.Errorf("column %q cannot stand where the url has it", column)
				}
			}
		}
		for _, name := range names {
			for _, column := range headerColumns[name] {
				if cell := row[column]; !fitsHeader(cell) || len(cell) > maxHeaderBytes || name == "Host" && !httpguts.ValidHostHeader(cell) {
					return fmt.Errorf("column %q is too long for the header %s, or holds a line break or another character that it cannot", column, name)
				}
			}
		}
		if len(signColumns) > 0 {
			if _, err := t.signingKeys(v); err != nil {
				return fmt.Errorf("column %q: %w", strings.Join(signColumns, `" or "`), errSigningSecret)
			}
		}
		return nil
	}
}

// rowKey gives "" for a task with no lookup.
func (t *Task) rowKey(v values) (string, error) {
	switch {
	case t.Lookup == nil:
		return "", nil
	case t.LooksUpMember():
		return v.member, nil
	}
	key, err := textField(v.payload, t.Lookup.By)
	if err != nil {
		return "", fmt.Errorf("lookup: %w", err)
	}
	return key, nil
}

// rowFor gives the row as the file has it now, or nil if the task reads no file.
func (t *Task) rowFor(v values) (table.Row, error) {
	key, err := t.rowKey(v)
	if err != nil || t.Lookup == nil || t.Lookup.Rows == nil {
		return nil, err
	}
	return t.Lookup.Rows.Row(key)
}

// CheckRow gives a [*rules.Lack] if the file has no row for a payload.
func (t *Task) CheckRow(payload []byte) error {
	_, err := t.rowFor(t.sample(payload))
	if errors.Is(err, table.ErrNoRow) {
		return &rules.Lack{Err: err}
	}
	return err
}

// withRow gives the task for one call, which hides that call's row even if the file has changed since.
func (t *Task) withRow(v values) *Task {
	if v.row == nil {
		return t
	}
	call := *t
	call.rowSecrets = redact.Secrets{}
	if t.URL.hostHasColumn() {
		if origin, err := url.Parse(t.URL.origin(v)); err == nil {
			label := cellLabel(columnsOf(t.URL.host)[0])
			for _, name := range []string{origin.Host, origin.Hostname()} {
				call.rowSecrets[name], call.rowSecrets[strings.ToLower(name)] = label, label
			}
		}
	}
	for column := range v.row {
		addCell(call.rowSecrets, v.row, column)
	}
	return &call
}

func cellLabel(column string) string { return "[" + lookupPrefix + column + "]" }

// addCell also adds a token without its "Bearer" and a signing secret without its prefix.
func addCell(secrets redact.Secrets, row table.Row, column string) {
	cell, label := row[column], cellLabel(column)
	secrets[cell], secrets[lastWord(cell)] = label, label
	for word := range strings.FieldsSeq(cell) {
		if key, signs := strings.CutPrefix(word, signingSecretPrefix); signs {
			secrets[key] = label
		}
	}
}

// withoutCredentials gives a reply that may be stored. Other cells stay, since a host or an account's ID is often part of the answer.
func (t *Task) withoutCredentials(reply []byte, row table.Row) []byte {
	if row == nil {
		return reply
	}
	columns := columnsOf(t.Sign.pieces())
	for name := range t.Headers {
		if secretHeader.MatchString(name) && !isPlainHeader(name) {
			columns = append(columns, columnsOf(t.headerPieces(name))...)
		}
	}
	secrets := redact.Secrets{}
	for column := range row {
		if secretName.MatchString(column) || slices.Contains(columns, column) {
			addCell(secrets, row, column)
		}
	}
	// Shorter text could be in an answer by chance.
	const shortest = 8
	maps.DeleteFunc(secrets, func(secret, _ string) bool { return len(secret) < shortest })
	if len(secrets) == 0 {
		return reply
	}
	return []byte(secrets.Hide(string(reply)))
}

// rowChanged tells whether the file now has other cells than a call was sent with.
func (t *Task) rowChanged(sent values) bool {
	row, _ := t.rowFor(sent) // a row that is gone has changed
	return !maps.Equal(row, sent.row)
}
