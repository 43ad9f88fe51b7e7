package sdk

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/httptask"
)

const (
	oldSecret = "whsec_dGhlIG9sZCBzZWNyZXQsIGxvbmcgZW5vdWdo"
	newSecret = "whsec_dGhlIG5ldyBzZWNyZXQsIGxvbmcgZW5vdWdo"
)

// signedCaller gives a function that makes one attempt at a task with these settings.
func signedCaller(t *testing.T, settings string, receiver http.HandlerFunc) func(payload string) (string, error) {
	server := httptest.NewServer(receiver)
	t.Cleanup(server.Close)
	c, err := config.Parse("c.yaml", fmt.Appendf(nil, "tasks: {hook: {url: '%s/hook', %s}}", server.URL, settings), os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	handler := httptask.NewHandler(map[string]*httptask.Task{"hook": &c.Tasks["hook"].Task}, 1, slog.New(slog.DiscardHandler))
	t.Cleanup(handler.Close)
	return func(payload string) (string, error) {
		reply, err := handler.Call(t.Context(), asynq.NewTaskWithHeaders("hook", []byte(payload), map[string]string{httptask.IDHeader: "order.7 é"}))
		return string(reply), err
	}
}

// verify answers with the call's ID and the secrets by which the Standard Webhooks library accepts it.
func verify(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, r.Header.Get("Webhook-Id"), slices.DeleteFunc([]string{oldSecret, newSecret}, func(secret string) bool {
		verifier, err := webhooks.NewWebhook(secret)
		return err != nil || verifier.Verify(body, r.Header) != nil
	}))
}

func wantVerified(t *testing.T, reply string, err error, secrets ...string) {
	t.Helper()
	if want := fmt.Sprint("order%2E7%20%C3%A9", secrets); reply != want {
		t.Errorf("got %s (%v), want %s", reply, err, want)
	}
}

func TestTheStandardWebhooksLibraryAcceptsASignedCall(t *testing.T) {
	for settings, payload := range map[string]string{
		"method: POST":       "{ \"a\": \"<\xff>\" }\n",
		"method: GET":        "",
		"body: {b: '{{a}}'}": `{"a":1}`,
		"body: {b: '{{a}}'}, headers: {Content-Type: application/x-www-form-urlencoded}": `{"a":"x y"}`,
	} {
		reply, err := signedCaller(t, settings+", sign: "+oldSecret, verify)(payload)
		wantVerified(t, reply, err, oldSecret)
	}
}

func TestASigningSecretIsReplacedThroughItsFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	write := func(secrets ...string) {
		if err := os.WriteFile(file, []byte(strings.Join(secrets, "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(oldSecret)
	call := signedCaller(t, "sign: '${file:"+file+"}'", verify)
	for _, secrets := range [][]string{{oldSecret}, {oldSecret, newSecret}, {newSecret}} {
		write(secrets...)
		reply, err := call("{}")
		wantVerified(t, reply, err, secrets...)
	}
	write("hunter2")
	if _, err := call("{}"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with a bad secret: got %v, want an error that does not show it", err)
	}
}

func TestASignatureStaysAtItsOrigin(t *testing.T) {
	reply, err := signedCaller(t, "sign: "+oldSecret, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hook" {
			http.Redirect(w, r, "/moved", http.StatusPermanentRedirect)
			return
		}
		verify(w, r)
	})("{}")
	wantVerified(t, reply, err, oldSecret)

	other := httptest.NewServer(http.HandlerFunc(verify))
	defer other.Close()
	reply, err = signedCaller(t, "method: GET, sign: "+oldSecret, http.RedirectHandler(other.URL, http.StatusPermanentRedirect).ServeHTTP)("{}")
	if reply != "[]" {
		t.Errorf("another origin got %s (%v), want no ID and no signature", reply, err)
	}
}

func TestAnErrorDoesNotQuoteTheSigningSecret(t *testing.T) {
	key := strings.TrimPrefix(newSecret, "whsec_")
	_, err := signedCaller(t, "sign: "+oldSecret+" "+newSecret, func(w http.ResponseWriter, _ *http.Request) {
		respond(w, http.StatusBadRequest, "expected the key "+key)
	})("{}")
	if got := fmt.Sprint(err); !strings.Contains(got, "expected the key") || strings.Contains(got, key) {
		t.Errorf("got %s, want the reply without the key", got)
	}
}
