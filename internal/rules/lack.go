package rules

// A Lack is a temporary failure about something that only some tasks need, such as their tenant's row in a file.
// The tasks with the same lack wait together, and apart from all others. Its text is stored and shown, so it holds no secret.
type Lack struct{ Err error }

func (l *Lack) Error() string { return l.Err.Error() }

func (l *Lack) Unwrap() []error { return []error{l.Err, ErrTemporary} }
