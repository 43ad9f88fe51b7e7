package cli

// sayMissingRows tells of the lines that will wait until the lookup file has their row, since the batch cannot end before that.
func (r *batchRun) sayMissingRows() error {
	if r.in.task.Lookup == nil {
		return nil
	}
	var missing, first int
	var why error
	for at := range r.wanted {
		if !r.lines[at].open {
			continue
		}
		payload, err := r.payload(at)
		if err != nil {
			return err
		}
		if err := r.in.task.CheckRow(payload); err != nil {
			if missing++; missing == 1 {
				first, why = at, err
			}
		}
	}
	if missing > 0 {
		say("Lines that have no row yet, and will wait for it: %d. The first is line %d: %v", missing, r.lines[first].number, why)
	}
	return nil
}
