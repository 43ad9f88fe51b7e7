package outcome

import (
	"encoding/json"
	"unicode/utf8"
)

// AppendReply adds a comma and a member to an open JSON object: "reply" for JSON, which stays byte for byte,
// "reply_text" for other text, or "reply_base64". It adds nothing for an empty reply.
func AppendReply(object, reply []byte) []byte {
	name, value := "reply", reply
	switch {
	case len(reply) == 0:
		return object
	case !utf8.Valid(reply):
		name = "reply_base64"
		value, _ = json.Marshal(reply) // bytes and text always have a JSON form
	case !json.Valid(reply):
		name = "reply_text"
		value, _ = json.Marshal(string(reply))
	}
	return append(append(object, `,"`+name+`":`...), value...)
}
