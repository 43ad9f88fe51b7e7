package sluicetest

// Keys gives the member of its pool that the task had in each of its [Task.Runs].
func (t *Task) Keys() (members []string) {
	runs, _ := t.env.history.of(t.ID)
	for _, r := range runs {
		members = append(members, r.member)
	}
	return members
}
