package journal

import "fmt"

// A Spend is tokens that one key of one limit gave. Negative tokens are a refund of what was spent at that time.
type Spend struct {
	At     int64  `json:"at"` // in Unix microseconds
	Limit  string `json:"limit"`
	Key    string `json:"key,omitempty"`
	Tier   string `json:"tier,omitempty"`
	Urgent bool   `json:"urgent,omitempty"`
	Tokens int64  `json:"tokens"`
}

// Counts is a file of what a limit has spent. Add and Sync are safe for concurrent use, after Replace.
// The caller keeps other writers from the file, with [Lock].
type Counts struct{ file[Spend] }

// OpenCounts visits what the file at path holds, if there is one, and changes nothing in it.
func OpenCounts(path string, visit func(Spend)) (*Counts, error) {
	c := &Counts{file[Spend]{path: path}}
	err := c.open(func(s Spend, _ extent) error {
		visit(s)
		return nil
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Replace makes the file hold only spent, in one step.
func (c *Counts) Replace(spent []Spend) error {
	err := c.replace(func(add func(Spend)) error {
		for _, s := range spent {
			add(s)
		}
		return nil
	})
	if err != nil {
		return countsError(err)
	}
	return c.open(func(Spend, extent) error { return nil })
}

// Add records tokens.
func (c *Counts) Add(s Spend) error {
	if _, err := c.append(s); err != nil {
		return countsError(err)
	}
	return nil
}

func countsError(err error) error { return fmt.Errorf("a limit's counts cannot be written: %w", err) }
