package config

import (
	"fmt"
	"strings"
	"testing"
)

const signingSecret = "whsec_c2l4dGVlbiBieXRlcyBhbmQgdGhlbiBzb21l"

func TestABadSigningSecretIsRefusedAndNotShown(t *testing.T) {
	for _, c := range []struct{ settings, variable, want string }{
		{"sign: '${S}'", "hunter2 hunter2", "at least 24 bytes in base64"},
		{"sign: '${S}'", "whsec_hunter22", "at least 24 bytes in base64"},
		{"sign: '${S}'", signingSecret + " hunter2", "at least 24 bytes in base64"},
		{"sign: '${S}'", "", "at least 24 bytes in base64"},
		{"sign: whsec_hunter2", "", "at least 24 bytes in base64"},
		{"sign: ''", "", "at least 24 bytes in base64"},
		{"sign: '{{secret}}'", "", "no field of the payload"},
		{"sign: '${S}', headers: {webhook-id: x}", signingSecret, "sets the Webhook-Id header"},
	} {
		_, err := Parse("c.yaml", []byte(configWithTask(c.settings)), func(string) (string, bool) { return c.variable, true })
		if got := fmt.Sprint(err); !strings.Contains(got, "tasks.t.sign") || !strings.Contains(got, c.want) || strings.Contains(got, "hunter") {
			t.Errorf("%s with %q: got %s, want %q", c.settings, c.variable, got, c.want)
		}
	}
}

func TestASignedCallIsNotRepeatedIfItsTaskSaysSo(t *testing.T) {
	for _, settings := range []string{"repeatable: false", eastAndWest} {
		equal(t, mustParse(t, configWithTask(settings+", sign: "+signingSecret)).Tasks["t"].IsRepeatable(), false)
	}
}

func TestSigningMakesACallRepeatableAndLeavesItsIdentity(t *testing.T) {
	plain, signed := mustParse(t, configWithTask("method: POST")).Tasks["t"], mustParse(t, configWithTask("sign: "+signingSecret)).Tasks["t"]
	equal(t, []bool{plain.IsRepeatable(), signed.IsRepeatable()}, []bool{false, true})
	equal(t, fmt.Sprint(signed.Identifier().Of([]byte("{}"))), fmt.Sprint(plain.Identifier().Of([]byte("{}"))))
	if preview, err := signed.Preview([]byte("{}")); !strings.Contains(preview, "Webhook-Signature: [redacted]") {
		t.Errorf("the preview is %q (%v), want it to name the signature", preview, err)
	}
}
