package outcome

import (
	"encoding/json"
	"unicode/utf8"
)

// AppendReply is [AppendContent] under the name "reply".
func AppendReply(object, reply []byte) []byte { return AppendContent(object, "reply", reply) }

// AppendContent adds a comma and a member to an open JSON object: name for JSON, which stays byte for byte,
// name_text for other text, or name_base64. It adds nothing for empty content.
func AppendContent(object []byte, name string, content []byte) []byte {
	value := content
	switch {
	case len(content) == 0:
		return object
	case !utf8.Valid(content):
		name += "_base64"
		value, _ = json.Marshal(content) // bytes and text always have a JSON form
	case !json.Valid(content):
		name += "_text"
		value, _ = json.Marshal(string(content))
	}
	return append(append(object, `,"`+name+`":`...), value...)
}
