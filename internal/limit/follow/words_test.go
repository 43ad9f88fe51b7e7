package follow

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/limit/ledger"
)

func TestWordsHoldNoneOfTheRequestsSecrets(t *testing.T) {
	first := httptest.NewRequest(http.MethodGet, "http://name:url-secret@api.test/?key=query%20secret", nil)
	first.Header.Set("Authorization", "Bearer header-secret")
	first.Header.Set("Cookie", "a=1; session=cookie-secret")
	redirected := httptest.NewRequest(http.MethodGet, "/elsewhere", nil)
	redirected.SetBasicAuth("me", "basic-secret")
	redirected.Response = &http.Response{Request: first}
	hide := strings.NewReplacer("own-secret", "${KEY}").Replace

	got := wordsOf(401, "bad\n\x1b url-secret query secret query%20secret header-secret cookie-secret basic-secret own-secret", redirected, hide)
	if want := `bad \x1b [password] [query] [query] [Authorization] [Cookie] [password] ${KEY}`; got != (ledger.Words{Status: 401, Message: want}) {
		t.Errorf("got %+v, want %s", got, want)
	}
	long := wordsOf(500, strings.Repeat("é", 95)+"header-secret"+strings.Repeat("é", 95), first, nil).Message
	if len(long) > maxMessageBytes || !utf8.ValidString(long) || strings.Contains(long, "head") {
		t.Errorf("got %d bytes: %s", len(long), long)
	}
}
