package journal

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// A Line is a line of the input, known by what it asks for and not by its place.
type Line struct {
	Request [16]byte // a hash
	Repeat  uint32   // how many lines before it ask for the same
}

func (l Line) String() string {
	return hex.EncodeToString(l.Request[:]) + "-" + strconv.FormatUint(uint64(l.Repeat), 10)
}

// MarshalText implements encoding.TextMarshaler.
func (l Line) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Line) UnmarshalText(text []byte) error {
	requestText, repeatText, _ := strings.Cut(string(text), "-")
	request, _ := hex.DecodeString(requestText) // the length tells of an error
	repeat, err := strconv.ParseUint(repeatText, 10, 32)
	if err != nil || len(request) != len(l.Request) {
		return fmt.Errorf("%q names no line", text)
	}
	*l = Line{Request: [16]byte(request), Repeat: uint32(repeat)}
	return nil
}

// A State is what has become of a line.
type State uint8

// Only a line that is Done has an answer. An Unknown one may have been carried out, and the others were not.
const (
	Unfinished State = iota
	Done
	Failed
	Unknown
	Cancelled
	Expired
)

var stateNames = [...]string{"unfinished", "done", "failed", "unknown", "cancelled", "expired"}

func (s State) String() string { return stateNames[s] }

// MarshalText implements encoding.TextMarshaler.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *State) UnmarshalText(text []byte) error {
	for state, name := range stateNames {
		if name == string(text) {
			*s = State(state)
			return nil
		}
	}
	return fmt.Errorf("%q is no state", text)
}

// An Outcome is a line's state, with its reply or its error.
type Outcome struct {
	State State  `json:"state"`
	Error string `json:"error,omitempty"`
	Reply []byte `json:"reply,omitempty"`
	Lost  bool   `json:"lost,omitempty"` // it is done, and Redis did not have the reply
	Cut   bool   `json:"cut,omitempty"`  // a journal of version 1 had only the start of the reply
}
