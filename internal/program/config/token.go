package config

import (
	"crypto/rand"
	"fmt"
	"unicode/utf8"
)

const minTokenLength = 16

// readToken keeps the faults of a token's variable or file apart from the config's, since a command that does not listen needs none.
func (c *Config) readToken(v value) {
	if !v.present() {
		return
	}
	fromOutside := v.isScalar() && variable.MatchString(v.node.Value)
	if fromOutside {
		v.doc = newDocument(v.doc.file, v.doc.lookup)
	}
	if c.Token = v.word(""); utf8.RuneCountInString(c.Token) < minTokenLength {
		v.fail(fmt.Sprintf("must have at least %d characters; openssl rand -hex 16 makes one", minTokenLength))
	}
	if fromOutside && v.faulty() {
		// No token at all would mean that none is asked for.
		c.Token, c.TokenFault = rand.Text(), v.doc.err()
	}
}
