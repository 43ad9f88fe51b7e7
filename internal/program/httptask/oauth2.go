package httptask

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sluice/sluice/internal/redact"
)

const (
	tokenTimeout = 30 * time.Second
	// After a failure the token endpoint is left alone for a time that doubles between these.
	shortestTokenBackoff, longestTokenBackoff = time.Second, 30 * time.Second
	// A token is replaced when a tenth of its life is left, but no earlier than this.
	longestExpiryMargin = time.Minute
	// If the API refuses a token and then its replacement too, a third would fare no better for this long.
	futileRefreshGap = time.Minute
)

// OAuth2 gets access tokens and shares them among calls. It is safe for concurrent use once its fields are set.
type OAuth2 struct {
	TokenURL     string
	ClientID     LiveText
	ClientSecret LiveText
	RefreshToken LiveText // empty for the client credentials grant
	Scopes       []string

	mu       sync.Mutex
	current  *accessToken  // nil if there is none, or the API refused it
	refused  bool          // the API refused the last token
	fetching chan struct{} // closed when the request in flight ends; nil if there is none
	failure  error         // of the last request
	backoff  time.Duration
	retryAt  time.Time
	secrets  recentSecrets // all that was sent to the token endpoint, or came from it

	// Only the one request in flight uses these.
	authStyle oauth2.AuthStyle // how the endpoint wants to be told the client's secret, once that is known
	// unsaved is a refresh token that could not be written anywhere, and unsavedFor the configured one that it replaces.
	unsaved, unsavedFor string
}

type accessToken struct {
	value           string
	issued, renewAt time.Time // renewAt is zero for a token with no expiry
	unproven        bool      // it replaced a refused token, and the API has not yet accepted it
}

// SameGrant tells whether two tasks can share their tokens. With a refresh token that rotates, they must.
func (o *OAuth2) SameGrant(other *OAuth2) bool {
	return o.TokenURL == other.TokenURL && slices.Equal(o.Scopes, other.Scopes) && slices.Equal(o.ClientID, other.ClientID) &&
		slices.Equal(o.ClientSecret, other.ClientSecret) && slices.Equal(o.RefreshToken, other.RefreshToken)
}

// token gives a token, or else the last failure while it stands, or else a channel
// that is closed when it is worth asking again. In the last case it starts the one request that all callers share.
func (o *OAuth2) token(client *http.Client, hide func(error) error, log *slog.Logger) (*accessToken, <-chan struct{}, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	switch {
	case o.current != nil && (o.current.renewAt.IsZero() || now.Before(o.current.renewAt)):
		return o.current, nil, nil
	case now.Before(o.retryAt):
		return nil, nil, o.failure
	case o.fetching == nil:
		o.fetching = make(chan struct{})
		go o.renew(client, hide, log)
	}
	return nil, o.fetching, nil
}

// renew belongs to no task, since a request that is cut off could lose a rotated refresh token.
func (o *OAuth2) renew(client *http.Client, hide func(error) error, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), oauth2.HTTPClient, client), tokenTimeout)
	defer cancel()
	token, err := o.fetch(ctx, log)
	if err != nil {
		err = fmt.Errorf("oauth2: no token: %w", hide(err))
		log.Warn("tasks cannot be sent until the token endpoint gives a token", "error", err)
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.fetching)
	now := time.Now()
	if o.fetching, o.failure = nil, err; err != nil {
		o.backoff = min(max(2*o.backoff, shortestTokenBackoff), longestTokenBackoff)
		o.retryAt = now.Add(o.backoff)
		return
	}
	o.secrets.add(token.AccessToken)
	o.current = &accessToken{value: token.AccessToken, issued: now, unproven: o.refused}
	o.refused, o.backoff = false, 0
	if life := token.Expiry.Sub(now); life > 0 {
		o.current.renewAt = now.Add(life - min(life/10, longestExpiryMargin))
	}
}

func (o *OAuth2) fetch(ctx context.Context, log *slog.Logger) (token *oauth2.Token, err error) {
	id, secret := o.ClientID.Read(), o.ClientSecret.Read()
	o.remember(secret, base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(id)+":"+url.QueryEscape(secret))))
	token, err = o.inEitherStyle(func(style oauth2.AuthStyle) (*oauth2.Token, error) {
		if len(o.RefreshToken) == 0 {
			grant := clientcredentials.Config{ClientID: id, ClientSecret: secret, TokenURL: o.TokenURL, Scopes: o.Scopes, AuthStyle: style}
			return grant.Token(ctx)
		}
		return o.refresh(ctx, &oauth2.Config{ClientID: id, ClientSecret: secret, Endpoint: oauth2.Endpoint{TokenURL: o.TokenURL, AuthStyle: style}}, log)
	})
	if err == nil && !httpguts.ValidHeaderFieldValue(token.AccessToken) {
		return nil, errors.New("the access token holds a control character")
	}
	return token, err
}

// inEitherStyle sends the client's secret in a header and, if the endpoint refuses that, in the form. Package
// oauth2 would do so after any failure, which spends a refresh token twice and hides the first error.
func (o *OAuth2) inEitherStyle(ask func(oauth2.AuthStyle) (*oauth2.Token, error)) (token *oauth2.Token, err error) {
	if o.authStyle != oauth2.AuthStyleAutoDetect {
		return ask(o.authStyle)
	}
	for _, style := range []oauth2.AuthStyle{oauth2.AuthStyleInHeader, oauth2.AuthStyleInParams} {
		earlier := err
		token, err = ask(style)
		refusal, refused := errors.AsType[*oauth2.RetrieveError](err)
		switch {
		case err == nil:
			o.authStyle = style
			return token, nil
		case !refused, refusal.ErrorCode == "invalid_grant":
			return nil, err
		case earlier != nil && refusal.ErrorCode == "invalid_client":
			return nil, earlier
		}
	}
	return nil, err
}

func (o *OAuth2) refresh(ctx context.Context, grant *oauth2.Config, log *slog.Logger) (*oauth2.Token, error) {
	configured := o.RefreshToken.Read()
	kept := keptToken{tokenURL: o.TokenURL, configured: configured}
	latest := o.unsaved
	if o.unsavedFor != configured {
		latest = kept.read()
	}
	o.remember(configured, latest)
	token, err := grant.TokenSource(ctx, &oauth2.Token{RefreshToken: latest}).Token()
	if err != nil || token.RefreshToken == "" || token.RefreshToken == latest {
		return token, err
	}
	o.remember(token.RefreshToken)
	o.unsaved, o.unsavedFor = "", ""
	if len(o.RefreshToken) == 1 && o.RefreshToken.HasFile() && o.RefreshToken[0].File.replace(token.RefreshToken) == nil {
		return token, nil
	}
	if err := kept.write(token.RefreshToken); err != nil {
		o.unsaved, o.unsavedFor = token.RefreshToken, configured
		log.Warn("the refresh token was replaced and the new one is only in memory, so the next start may be refused", "error", err)
	}
	return token, nil
}

func (o *OAuth2) remember(secrets ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, secret := range secrets {
		o.secrets.add(secret)
	}
}

// accept notes that the API took a token.
func (o *OAuth2) accept(token *accessToken) {
	o.mu.Lock()
	defer o.mu.Unlock()
	token.unproven = false
}

// refuse notes a 401, and tells whether another token could help. Of all the
// calls that carried one token, only the first to be refused discards it.
func (o *OAuth2) refuse(token *accessToken) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.current != token {
		return true
	}
	if token.unproven && time.Since(token.issued) < futileRefreshGap {
		return false
	}
	o.current, o.refused = nil, true
	return true
}

// await returns when no request is in flight.
func (o *OAuth2) await() {
	o.mu.Lock()
	fetching := o.fetching
	o.mu.Unlock()
	if fetching != nil {
		<-fetching
	}
}

func (o *OAuth2) addSecrets(secrets redact.Secrets) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, secret := range o.secrets {
		secrets[secret] = redacted
	}
}
