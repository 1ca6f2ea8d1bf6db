/**
 * The `clad completion` command. Each shell's script only passes the typed words to `clad __complete`, so the
 * script stays correct when clad is upgraded.
 */

import { Argument, type Command } from "commander";
import { print } from "../output/terminal.ts";

const SCRIPTS = {
  bash: `_clad() {
  local candidate
  COMPREPLY=()
  while IFS=$'\\t' read -r candidate _; do
    COMPREPLY+=("$candidate")
  done < <("\${COMP_WORDS[0]}" __complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _clad clad`,

  zsh: `#compdef clad
_clad() {
  local -a candidates
  candidates=(\${(f)"$(\${words[1]} __complete -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#candidates )); then
    candidates=("\${(@)candidates/$'\\t'/:}")
    _describe clad candidates
  else
    _files
  fi
}
if [[ $funcstack[1] == _clad ]]; then _clad; else compdef _clad clad; fi`,

  fish: `function __clad_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program $words[1]
    set -e words[1]
    set -l candidates ($program __complete -- $words "$current" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\\n' $candidates
    else
        __fish_complete_path "$current"
    end
end
complete -c clad -f -a '(__clad_complete)'`,
};

export function addCompletion(program: Command): void {
  program
    .command("completion")
    .description("print a shell completion script; load it with: source <(clad completion bash)")
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .action((shell: keyof typeof SCRIPTS) => print(SCRIPTS[shell]));
  program
    .command("__complete", { hidden: true })
    .argument("[words...]")
    .action(async (words: string[]) => {
      const { complete } = await import("../framework/completion.ts");
      for (const { word, help } of await complete(program, words)) print(help ? `${word}\t${help}` : word);
    });
}
