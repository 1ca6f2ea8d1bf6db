/** Registers the declared commands and flags with Commander, which parses the command line. */

import { Option, type Command } from "commander";
import { UserError } from "../../base/errors.ts";
import { Session, type GlobalOptions } from "./context.ts";
import { BOOLEAN, type Action, type Flag, type Flags, type Group } from "./flags.ts";

export function addGroup(
  program: Command,
  { names: [name, ...aliases], summary, namespaceAliases = [], actions, groups = [] }: Group,
): void {
  const group = program.command(name).aliases(aliases).description(summary);
  for (const each of actions) addAction(group, each, namespaceAliases);
  for (const each of groups) addGroup(group, each);
}

export function addAction(parent: Command, definition: Action<Flags>, namespaceAliases: string[] = []): void {
  const [name, ...aliases] = definition.names;
  const command = parent.command(name).aliases(aliases).description(definition.summary);
  if (definition.takesAnything) command.allowUnknownOption().allowExcessArguments();
  const values: Record<string, unknown> = {};
  let namespace: string | undefined;

  for (const [key, flag] of Object.entries(definition.flags)) {
    for (const option of optionsOf(key, flag)) {
      command.addOption(option.argParser((value) => (values[key] = flag.parse(value, values[key]))));
    }
  }
  for (const alias of namespaceAliases) {
    command.addOption(
      new Option(`--${alias} <namespace>`).hideHelp().argParser((value) => (namespace = value)),
    );
  }

  for (const key of definition.arguments ?? [])
    command.argument(
      `[${key}]`,
      `the same as --${key}`,
      (value) => (values[key] ??= definition.flags[key]?.parse(value, undefined)),
    );

  command.action(async () => {
    const missing = Object.keys(definition.flags).filter(
      (key) => "required" in (definition.flags[key] ?? {}) && !values[key],
    );
    if (missing.length > 0)
      throw new UserError(`Give ${missing.map((key) => `--${key}`).join(" and ")}. See --help.`);
    const session = new Session({ namespace, ...command.optsWithGlobals<GlobalOptions>() });
    await definition.run(values, session).finally(() => session.close());
  });
}

/** The Commander option for one name of a flag. */
export class FlagOption extends Option {
  readonly key: string;
  readonly flag: Flag<unknown>;

  constructor(spelling: string, key: string, flag: Flag<unknown>, help = "") {
    super(`${spelling} ${flag.placeholder}`, help);
    this.key = key;
    this.flag = flag;
    this.hideHelp(!flag.help || !help);
  }
}

function optionsOf(name: string, flag: Flag<unknown>): Option[] {
  const short = flag.aliases.find((alias) => alias.length === 1);
  const long = flag.aliases.filter((alias) => alias !== short);
  const also = long.length > 0 ? `; also ${long.map((alias) => `--${alias}`).join(", ")}` : "";
  return [
    new FlagOption(`${short ? `-${short}, ` : ""}--${name}`, name, flag, flag.help + also),
    ...long.map((alias) => new FlagOption(`--${alias}`, name, flag)),
  ];
}

/**
 * Rewrites `args` so that each flag is joined to its value, as in `--flag=value`. Commander extracts the
 * global flags first, and would mistake the value of `--args "-v 2"` for one. It would also take the word
 * after a boolean flag as that flag's value.
 */
export function attachValues(program: Command, args: string[]): string[] {
  const [attached, rest] = [[] as string[], [...args]];
  let [command, options] = [program, program.options];
  const optionOf = (arg: string) => options.find(({ long, short }) => arg === long || arg === short);

  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (arg === "--") return [...attached, arg, ...rest];
    const [, short = "", more = ""] = /^(-[^-])(.+)/s.exec(arg) ?? [];
    const [option, leading, next] = [optionOf(arg), optionOf(short), rest[0]];
    if (leading?.optional) {
      // This is either `-f=false`, or joined short flags such as `-fd`.
      attached.push(`--${leading.name()}${more.startsWith("=") ? more : "=true"}`);
      if (!more.startsWith("=")) rest.unshift(`-${more}`);
    } else if (option?.optional) {
      attached.push(`--${option.name()}=${optionalValue(option, rest)}`);
    } else if (option?.required && next !== undefined) {
      attached.push(`--${option.name()}=${rest.shift()}`);
    } else {
      attached.push(arg);
      const sub = command.commands.find((each) => [each.name(), ...each.aliases()].includes(arg));
      if (sub) [command, options] = [sub, [...options, ...sub.options]];
    }
  }
  return attached;
}

/** Takes a flag's value from `rest`, if it has one there. Without one, a boolean flag is true and any other is empty. */
function optionalValue(option: Option, rest: string[]): string {
  const isBoolean = !(option instanceof FlagOption) || option.flag.placeholder === "[bool]";
  const hasValue = (isBoolean ? BOOLEAN : /^(?!-)/).test(rest[0] ?? "-");
  return (hasValue ? rest.shift() : undefined) ?? (isBoolean ? "true" : "");
}
