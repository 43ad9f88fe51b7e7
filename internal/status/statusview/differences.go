package statusview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/report"
)

// DifferenceNotes gives a sentence for each of the first few differences, those among workers first.
func DifferenceNotes(differences []report.Difference) (notes []string) {
	const most = 8
	var ofFile []string
	for _, d := range differences {
		subject := d.Kind + " " + escape(d.Name)
		var values []string
		for _, v := range d.Values {
			values = append(values, escape(v.Value)+" "+declarers(v))
		}
		detail := fmt.Sprintf("%s, %s: %s.", subject, redact.Printable(d.Setting), strings.Join(values, "; "))
		switch {
		case d.Setting == "" && d.Values[0].File:
			ofFile = append(ofFile, "The config file has the "+subject+", which no worker declares.")
		case d.Setting == "":
			ofFile = append(ofFile, "The config file lacks the workers' "+subject+".")
		case len(d.Values[1].Workers) > 0:
			notes = append(notes, "Workers disagree on "+detail)
		default:
			ofFile = append(ofFile, "The config file differs from the workers on "+detail)
		}
	}
	if notes = append(notes, ofFile...); len(notes) > most {
		return append(notes[:most], fmt.Sprintf("These are %d of %d differences; `worker status --json` lists all.", most, len(notes)))
	}
	return notes
}

func declarers(v report.DeclaredValue) string {
	const most = 3
	names := slices.Clone(v.Workers[:min(len(v.Workers), most)])
	for i, name := range names {
		names[i] = escape(name)
	}
	workers := when(len(names) > 0, "on "+list(names...)) + when(len(v.Workers) > most, fmt.Sprintf(" and %d more", len(v.Workers)-most))
	return workers + when(workers != "" && v.File, " and ") + when(v.File, "in the file")
}
