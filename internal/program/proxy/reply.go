package proxy

import (
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/problem"
)

// prepareReply keeps the API's credentials from the client, and has the reply read for its cost.
func (c *call) prepareReply(resp *http.Response) error {
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return &problem.Problem{Status: http.StatusBadGateway, Detail: "the API switched protocols, which the proxy does not follow"}
	}
	if err := c.relocate(resp); err != nil {
		return err
	}
	// A cookie may stand in for the key, and both headers would count for Sluice's own host.
	delete(resp.Header, "Set-Cookie")
	delete(resp.Header, "Alt-Svc")
	var suspects []string
	if resp.StatusCode >= http.StatusBadRequest {
		suspects = c.to.PossibleSecrets()
		if encoding := resp.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
			dropBody(resp) // it could not be masked
		}
	}
	mask := newMask(c.to.Credentials, suspects)
	mask.header(resp.Header)
	if resp.StatusCode/100 == 2 && c.settle != nil && resp.Body != http.NoBody {
		resp.Body = &settlingBody{ReadCloser: resp.Body, usage: newUsage(c.route.Limits, resp.Header), settle: c.settleLater}
	}
	if len(mask) > 0 {
		resp.Body = &maskedBody{reply: resp, source: resp.Body, mask: mask}
	}
	return nil
}

// relocate points a Location at the proxy. A client that followed it to the API would pass the limits by, with Sluice's token.
func (c *call) relocate(resp *http.Response) error {
	if resp.Header.Get("Location") == "" {
		return nil
	}
	location, err := resp.Location()
	if err != nil {
		resp.Header.Del("Location")
		return nil
	}
	path, served := c.throughProxy(location)
	switch {
	case served:
		resp.Header.Set("Location", path)
	case c.tokenAsKey && resp.StatusCode/100 == 3: // clients keep Authorization from another host, but not this header
		return &problem.Problem{Status: http.StatusBadGateway, Detail: "the API redirects to an address outside the proxy's url, " +
			"to which a client would take its X-Api-Key; send the token as Authorization: Bearer to get the redirect"}
	default:
		resp.Header.Set("Location", location.String())
	}
	return nil
}

func dropBody(resp *http.Response) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{http.NoBody, resp.Body}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
}
