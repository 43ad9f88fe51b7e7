package queue

import "strconv"

// A Reply is a record that a script returned: names and values in turn.
// A field that is absent, or false in Lua, reads as the zero value.
type Reply []any

func (r Reply) field(name string) any {
	for i := 0; i+1 < len(r); i += 2 {
		if r[i] == name {
			return r[i+1]
		}
	}
	return nil
}

// Has tells whether a field is present. That is also how a boolean is read.
func (r Reply) Has(name string) bool { return r.field(name) != nil }

// Text reads a string.
func (r Reply) Text(name string) string {
	text, _ := r.field(name).(string)
	return text
}

// Float reads a number. Redis gives scores and the fields of hashes as text.
func (r Reply) Float(name string) (n float64) {
	switch value := r.field(name).(type) {
	case int64:
		n = float64(value)
	case string:
		n, _ = strconv.ParseFloat(value, 64) // Redis or a script wrote it
	}
	return n
}

// Int64 reads a whole number. Like Lua's, it is exact up to 2^53.
func (r Reply) Int64(name string) int64 { return int64(r.Float(name)) }

// Int reads a count.
func (r Reply) Int(name string) int { return int(r.Float(name)) }

// Gate reads the name of a gate.
func (r Reply) Gate(name string) Gate { return ParseGate(r.Text(name)) }

// Record reads a record within this one.
func (r Reply) Record(name string) Reply {
	record, _ := r.field(name).([]any)
	return record
}

// Values reads a list of numbers or of strings.
func Values[T int64 | string](r Reply, name string) (values []T) {
	list, _ := r.field(name).([]any)
	for _, item := range list {
		value, _ := item.(T)
		values = append(values, value)
	}
	return values
}

// Records reads a list of records.
func Records[T any](r Reply, name string, read func(Reply) T) []T {
	list, _ := r.field(name).([]any)
	items := make([]T, len(list))
	for i, item := range list {
		record, _ := item.([]any)
		items[i] = read(record)
	}
	return items
}
