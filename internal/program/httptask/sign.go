package httptask

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/redact"
)

// These are from the specification at standardwebhooks.com.
const (
	webhookIDHeader        = "Webhook-Id"
	webhookTimestampHeader = "Webhook-Timestamp"
	webhookSignatureHeader = "Webhook-Signature"
	signingSecretPrefix    = "whsec_"
	shortestSigningKey     = 24 // bytes
)

var signingHeaders = []string{webhookIDHeader, webhookTimestampHeader, webhookSignatureHeader}

var errSigningSecret = fmt.Errorf(`the secret must be %s and then at least %d bytes in base64; make one with: echo "%[1]s$(openssl rand -base64 32)"`,
	signingSecretPrefix, shortestSigningKey)

// CheckSign reports why the task's calls could not be signed, without quoting the secret.
func (t *Task) CheckSign() error {
	for _, name := range signingHeaders {
		if _, set := t.Headers[name]; set {
			return fmt.Errorf("sets the %s header, so take that out of headers", name)
		}
	}
	for _, part := range t.Sign {
		pieces, err := parsePieces(part.Text)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(pieces, func(p piece) bool { return p.path != "" && !t.isColumn(p.path) }) {
			return errors.New("takes no field of the payload, since a payload is stored in Redis; use a lookup")
		}
	}
	if len(columnsOf(t.Sign.pieces())) > 0 { // each row is checked as the file is read
		return nil
	}
	_, err := t.signingKeys(values{})
	return err
}

// signingKeys gives a key for each secret. There are two while one replaces the other.
func (t *Task) signingKeys(v values) ([][]byte, error) {
	secrets, err := t.Sign.fill(webhookSignatureHeader, v)
	if err != nil {
		return nil, err
	}
	var keys [][]byte
	for secret := range strings.FieldsSeq(secrets) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, signingSecretPrefix))
		if err != nil || len(key) < shortestSigningKey {
			return nil, errSigningSecret
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errSigningSecret
	}
	return keys, nil
}

// sign adds the headers of Standard Webhooks to a request that is about to be sent, if the task asks for them.
func (t *Task) sign(req *http.Request, v values) error {
	if t.Sign == nil {
		return nil
	}
	keys, err := t.signingKeys(v)
	if err != nil {
		return fmt.Errorf("sign: %w", err)
	}
	// Dots part the signed fields, so an ID may hold none.
	id := strings.ReplaceAll(url.PathEscape(v.id), ".", "%2E")
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		body, err := req.GetBody()
		if err == nil {
			_, err = io.Copy(mac, body)
		}
		if err != nil {
			return fmt.Errorf("sign: %w", err)
		}
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	req.Header.Set(webhookIDHeader, id)
	req.Header.Set(webhookTimestampHeader, timestamp)
	req.Header.Set(webhookSignatureHeader, strings.Join(signatures, " "))
	return nil
}

// addSigningSecrets adds each secret of Sign by itself, and without its prefix.
func (t *Task) addSigningSecrets(secrets redact.Secrets) {
	written := redact.Secrets{}
	t.Sign.addSecrets(written)
	for _, part := range t.Sign {
		written[part.Text] = redacted
	}
	for text, label := range written {
		for secret := range strings.FieldsSeq(text) {
			secrets[strings.TrimPrefix(secret, signingSecretPrefix)] = label
		}
	}
}
