package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/redact"
)

// variable matches $${, ${$}, ${%}, ${file:PATH}, ${NAME}, ${NAME:-default}, and any other ${, which
// is a fault. The only braces in a default are those of a {{path}}.
var variable = regexp.MustCompile(`\$\$\{|\$\{[$%]\}|\$\{file:[^-{}][^{}]*\}|\$\{(?:[A-Za-z_]\w*(?::-(?:[^{}]|\{\{[^{}]*\}\})*)?\})?`)

// withLiteralVariables marks a value, and those within it, as one whose variables and files hold no
// placeholder. Their braces are escaped, so a secret is sent as it is whatever it holds.
func (v value) withLiteralVariables() value {
	v.literalVariables = true
	return v
}

func (v value) fromOutside(content string) string {
	if v.literalVariables {
		return httptask.Literal(content)
	}
	return content
}

// expand gives the text of one match of variable, and adds it to secrets.
func (v value) expand(reference string, secrets redact.Secrets) string {
	if isFileReference(reference) {
		return v.fromOutside(v.fileText(reference, secrets))
	}
	switch reference {
	case "$${":
		return "${"
	case "${$}", "${%}":
		return reference[2:3]
	case "${":
		v.fail("a variable is written ${NAME} or ${NAME:-default}, and holds no other; write $${ for the characters themselves")
		return ""
	}
	name, fallback, hasFallback := strings.Cut(reference[2:len(reference)-1], ":-")
	label := "${" + name + "}" // without the default, which may be a secret too
	content, set := v.doc.lookup(name)
	if !set && !hasFallback {
		if v.mayLackSecrets {
			return v.useStandIn()
		}
		v.fail(label + " is not set in the environment")
	}
	secret := cmp.Or(content, fallback)
	secrets[secret], v.doc.secrets[secret] = label, label
	return cmp.Or(v.fromOutside(content), fallback)
}

var (
	bareVariable = regexp.MustCompile(`(?:^|[^$])\$(?:\(|env:)?([A-Za-z_]\w+)|%([A-Za-z_]\w\w+)%`)
	usualName    = regexp.MustCompile(`^(?:[A-Z][A-Z0-9]*_)*(?:TOKEN|KEY|APIKEY|SECRET|PASSWORD|USER|URL|HOST|PORT|ID)$`)
)

// checkBareVariables refuses $NAME, $(NAME) and %NAME% where NAME is clearly a variable's. Any
// other $ is ordinary text, or part of a password, and is never quoted.
func (v value) checkBareVariables() {
	for _, match := range bareVariable.FindAllStringSubmatch(variable.ReplaceAllString(v.node.Value, " "), -1) {
		name, sign := match[1], "$"
		if name == "" {
			name, sign = match[2], "%"
		}
		if _, set := v.doc.lookup(name); set || usualName.MatchString(name) {
			v.fail(fmt.Sprintf("the variable %s is not filled in when written this way; write ${%[1]s}, or ${%[2]s} for a %[2]s that is only text", name, sign))
		}
	}
}
