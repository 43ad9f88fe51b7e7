package rules

import "testing"

func TestANameResemblesATypeThatIsOneSlipAway(t *testing.T) {
	for _, name := range []string{
		"mail:sned", "mail:sen", "mail:sends", "mail:semd", "email:send", "Mail:Send", "mail.send", "MailSend", "mail:send ", "send_mail", "mail", "mial:",
	} {
		if !Resembles(name, "mail:send") {
			t.Errorf("%q does not resemble mail:send", name)
		}
	}
}

func TestNamesThatDifferOnPurposeDoNotResembleEachOther(t *testing.T) {
	for name, taskType := range map[string]string{
		"mail:send": "mail:digest", "sms:send": "mail:send", "video:encode": "video:decode", "user:subscribe": "user:unsubscribe",
		"sync:v1": "sync:v2", "shard": "shard2", "shard12": "shard21", "get": "set", "call": "callback", "": "", ":": "mail",
	} {
		if Resembles(name, taskType) || Resembles(taskType, name) {
			t.Errorf("%q and %q resemble each other", name, taskType)
		}
	}
}
