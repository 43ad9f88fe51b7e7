package report

// A Difference is a setting that is not declared alike everywhere.
type Difference struct {
	// Kind is "limit", "task type" or "schedule".
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Setting is named as in a config, such as "rate". It is empty if only the workers, or only a command's config file, have the Name.
	Setting string `json:"setting,omitempty"`
	// Values start with that of the newest worker, which the commands go by.
	Values []DeclaredValue `json:"values"`
}

// A DeclaredValue is one value of a setting, and who has it.
type DeclaredValue struct {
	Value string `json:"value"`
	// Workers are named "<host>:<process ID>".
	Workers []string `json:"workers,omitempty"`
	// File tells that the command's config file has this value.
	File bool `json:"file,omitempty"`
}
