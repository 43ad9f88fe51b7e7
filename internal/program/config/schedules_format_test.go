package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/records"
)

func TestAScheduleMayReadAWorkbook(t *testing.T) {
	const text = "tasks: {t: {url: 'http://h'}}\nschedules: {s: {cron: '@daily', task: t, file: export, format: xlsx}}"
	if cfg, err := config.Parse("c.yaml", []byte(text), os.LookupEnv); err != nil || cfg.Schedules["s"].Format != records.Workbook {
		t.Errorf("not read as a workbook: %v", err)
	}
}

func TestScheduleFormatIsKnownAndGoesWithAFile(t *testing.T) {
	for keys, problem := range map[string]string{
		"file: export, format: CSV": "",
		"file: export, format: xls": "must be one of",
		"format: csv":               "only a schedule with a file",
	} {
		name := filepath.Join(t.TempDir(), "c.yaml")
		text := "tasks: {t: {url: 'http://127.0.0.1:1/'}}\nschedules: {s: {cron: '@daily', task: t, " + keys + "}}\n"
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(name)
		if problem == "" && (err != nil || cfg.Schedules["s"].Format != records.CSV) {
			t.Errorf("%s: not read as CSV: %v", keys, err)
		}
		if problem != "" && (err == nil || !strings.Contains(err.Error(), problem)) {
			t.Errorf("%s: got %v, want %s", keys, err, problem)
		}
	}
}
