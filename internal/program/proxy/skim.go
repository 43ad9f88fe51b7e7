package proxy

const (
	longestValue   = 32 << 10
	longestSkimmed = 256 << 10
)

// A skimmer keeps a JSON text that it gets in pieces, with "" in place of each very long string or array.
// Those hold a reply's content, and its counts stand beside them. What is too long even so is cut off, and so is not valid.
type skimmer struct {
	kept []byte

	inString, escaped bool
	arrays            int // how many are open
	start             int // in kept, of the outermost string or array that is open
	skipping          bool
}

func (s *skimmer) write(data []byte) {
	for _, b := range data {
		if len(s.kept) >= longestSkimmed {
			return
		}
		if !s.inValue() {
			s.start, s.skipping = len(s.kept), false
		} else if !s.skipping && len(s.kept)-s.start > longestValue {
			s.kept, s.skipping = append(s.kept[:s.start], `""`...), true
		}
		if !s.skipping {
			s.kept = append(s.kept, b)
		}
		switch {
		case s.escaped:
			s.escaped = false
		case b == '"':
			s.inString = !s.inString
		case s.inString:
			s.escaped = b == '\\'
		case b == '[':
			s.arrays++
		case b == ']':
			s.arrays--
		}
	}
}

func (s *skimmer) inValue() bool { return s.inString || s.arrays > 0 }

// take gives the text, which holds until the next write, and starts another.
func (s *skimmer) take() []byte {
	text := s.kept
	*s = skimmer{kept: text[:0]}
	return text
}
