package dispatch

import (
	"context"
	"errors"
)

var errNotHeld = errors.New("this run no longer has the task: it has ended, timed out or been deleted")

// SaveCheckpoint stores data with the task. It tries once even if ctx has ended, since the
// work is done, and waits out an outage of Redis until ctx ends.
// It gives [ErrGiveWay] if data is stored, and the handler should now return.
func (p *Pickup) SaveCheckpoint(ctx context.Context, data []byte) error {
	err := p.whileHeld(ctx, func(store Store) (bool, error) {
		return store.SaveCheckpoint(context.WithoutCancel(ctx), p.attempt, p.task.ID, data)
	})
	if err != nil {
		return err
	}
	if admission := p.task.verdict.Admission; admission != nil {
		admission.NoteCheckpoint()
	}
	if p.progress.noteSaved(data) && p.slotIsWanted(ctx) {
		p.progress.noteAsked()
		return ErrGiveWay
	}
	return nil
}

// LoadCheckpoint gives what any run of the task last saved, or nil.
func (p *Pickup) LoadCheckpoint(ctx context.Context) (data []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	err = p.whileHeld(ctx, func(store Store) (held bool, err error) {
		data, held, err = store.LoadCheckpoint(ctx, p.attempt, p.task.ID)
		return held, err
	})
	if err == nil {
		p.progress.noteLoaded(data)
	}
	return data, err
}

func (p *Pickup) whileHeld(ctx context.Context, call func(Store) (held bool, err error)) error {
	var held bool
	err := p.dispatcher.Retry(ctx, func() (err error) {
		held, err = call(p.store())
		return err
	})
	if err == nil && !held {
		return errNotHeld
	}
	return err
}
