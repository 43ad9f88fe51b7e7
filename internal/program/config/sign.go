package config

import "github.com/sluice/sluice/internal/program/httptask"

// readSign reads the signing secret of a task that has its headers.
func readSign(v value, task *httptask.Task) {
	if !v.present() {
		return
	}
	// An empty secret still means that the task signs, and is refused as such.
	task.Sign = append(httptask.LiveText{}, v.withLiteralVariables().liveText(task.Secrets)...)
	if !v.faulty() && !v.hasStandIn() {
		v.check(task.CheckSign())
	}
}
