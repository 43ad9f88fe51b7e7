// Package completion completes the program's command line in bash, zsh and fish.
//
// Kong has no completion, so its commands and flags are copied into a tree of
// cobra's. That supplies the shells' scripts, and answers when they call back.
package completion

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/program/records"
)

// WriteScript writes the script that sets up completion in a shell.
func WriteScript(w io.Writer, program, shell string) error {
	root := &cobra.Command{Use: program}
	switch shell {
	case "bash":
		return root.GenBashCompletionV2(w, true)
	case "zsh":
		return root.GenZshCompletion(w)
	case "fish":
		return root.GenFishCompletion(w, true)
	}
	return fmt.Errorf("there is no completion for %q", shell)
}

// IsRequest says whether the arguments are a script's call for candidates.
func IsRequest(args []string) bool { return len(args) > 0 && args[0] == cobra.ShellCompRequestCmd }

// Answer writes the candidates that a request asks for. It connects to nothing.
func Answer(w io.Writer, app *kong.Application, args []string) error {
	root, err := mirror(app.Node)
	if err != nil {
		return err
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetHelpCommand(&cobra.Command{Hidden: true}) // the program has no help command
	root.SetArgs(args)
	root.SetOut(w)
	root.SetErr(io.Discard)
	return root.Execute()
}

func mirror(node *kong.Node) (*cobra.Command, error) {
	command := &cobra.Command{
		Use: node.Name, Aliases: node.Aliases, Short: node.Help, Hidden: node.Hidden,
		Run: func(*cobra.Command, []string) {}, // cobra offers only commands that can run
	}
	command.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(node.Positional) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return candidates(node, node.Positional[len(args)])(command, args, typed)
	}
	for _, flag := range node.Flags {
		if flag.Hidden {
			continue
		}
		flags, short := command.PersistentFlags(), strings.Trim(string(flag.Short), "\x00")
		switch {
		case flag.IsBool():
			flags.BoolP(flag.Name, short, false, flag.Help)
			continue
		case flag.IsCumulative():
			flags.StringArrayP(flag.Name, short, nil, flag.Help)
		default:
			flags.StringP(flag.Name, short, "", flag.Help)
		}
		if err := command.RegisterFlagCompletionFunc(flag.Name, candidates(node, flag.Value)); err != nil {
			return nil, err
		}
	}
	for _, child := range node.Children {
		mirrored, err := mirror(child)
		if err != nil {
			return nil, err
		}
		command.AddCommand(mirrored)
	}
	return command, nil
}

// candidates completes one flag or argument of a command.
func candidates(command *kong.Node, value *kong.Value) cobra.CompletionFunc {
	return func(typed *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		var words []string
		switch section := sectionOf(command, value); {
		case value.Enum != "":
			words = value.EnumSlice()
		case value.Target.Type() == reflect.TypeFor[records.Format]():
			words = []string{string(records.JSONLines), string(records.JSONArray), string(records.CSV), string(records.TSV), string(records.Workbook)}
		case value.Name == "file" || value.Flag != nil && value.Flag.PlaceHolder == "FILE":
			return nil, cobra.ShellCompDirectiveDefault // the shell lists files
		case section != "":
			file, _ := typed.Flags().GetString("config")
			words = declaredNames(cmp.Or(file, os.Getenv("SLUICE_CONFIG")), section)
		}
		other := func(word string) bool { return word == "" || !strings.HasPrefix(word, prefix) }
		return slices.DeleteFunc(words, other), cobra.ShellCompDirectiveNoFileComp
	}
}
