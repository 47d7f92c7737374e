// reheard replay last --parser 'cmd:go run examples/parser.go'
package main

import (
	"encoding/json"
	"os"
	"regexp"
)

type action struct {
	Language string `json:"language"`
	Code     string `json:"code"`
}

var block = regexp.MustCompile("(?s)```(\\w+)\n(.*?)\n```")

// parse stands for your own parser.
func parse(text string) (actions []action) {
	for _, match := range block.FindAllStringSubmatch(text, -1) {
		actions = append(actions, action{match[1], match[2]})
	}
	return actions
}

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var reply struct{ Text string }
		if in.Decode(&reply) != nil || out.Encode(map[string]any{"actions": parse(reply.Text)}) != nil {
			return
		}
	}
}
