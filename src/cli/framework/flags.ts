/** Declares flags once, for both the parser and the compiler. Like Fission's, they can have several long names. */
import { InvalidArgumentError, Option, type Command } from "commander";
import { parseDuration } from "../../base/duration.ts";
import { UserError } from "../../base/errors.ts";
import { Session, type GlobalOptions } from "./context.ts";

export interface Flag<T> {
  help: string;
  placeholder: string;
  /** Further names. One letter makes a short flag. */
  aliases: string[];
  choices?: readonly string[];
  parse(text: string, previous: T | undefined): T;
}

type Mandatory<T> = Flag<T> & { required: true };

export type Flags = Record<string, Flag<unknown>>;

export type Values<F extends Flags> = {
  [Name in keyof F]: F[Name] extends Mandatory<infer T>
    ? T
    : F[Name] extends Flag<infer T>
      ? T | undefined
      : never;
};

const define =
  <T>(placeholder: string, parse: Flag<T>["parse"]) =>
  (help: string, ...aliases: string[]): Flag<T> => ({ help, placeholder, aliases, parse });

export const text = define<string>("<text>", (value) => value);

export const integer = define<number>("<number>", (value) => {
  if (!/^\d{1,15}$/.test(value)) throw new InvalidArgumentError("Give a whole number, 0 or more.");
  return Number(value);
});

export const port = define<number>("<number>", (value) => {
  if (!/^[1-9]\d*$/.test(value) || Number(value) > 65535)
    throw new InvalidArgumentError("Give a port between 1 and 65535.");
  return Number(value);
});

const BOOLEAN = /^(true|false)$/i;

/** On when bare. `--flag=false` turns it off again in an update. */
export const toggle = define<boolean>("[bool]", (value) => {
  if (!BOOLEAN.test(value)) throw new InvalidArgumentError("Give true or false, or no value.");
  return value.toLowerCase() === "true";
});

/** In milliseconds. */
export const duration = define<number>("<duration>", (value) => {
  const ms = parseDuration(value);
  if (ms === undefined) throw new InvalidArgumentError("Give a duration such as 90s or 2m.");
  return ms;
});

export function oneOf<const T extends string>(
  choices: readonly T[],
  help: string,
  ...aliases: string[]
): Flag<T> {
  const flag = define<T>(`<${choices.length > 4 ? "name" : choices.join("|")}>`, (value) => {
    const choice = choices.find((each) => each.toLowerCase() === value.toLowerCase());
    if (!choice) throw new InvalidArgumentError(`Choose from ${choices.join(", ")}.`);
    return choice;
  })(help, ...aliases);
  return { ...flag, choices };
}

/** `key=value`, or with another separator. The value may hold the separator too. */
export function pair(
  separator: string,
  help: string,
  ...aliases: string[]
): Flag<[key: string, value: string]> {
  return define<[string, string]>(`<key${separator}value>`, (value) => {
    const at = value.indexOf(separator);
    if (at < 1) throw new InvalidArgumentError(`Write it as key${separator}value.`);
    return [value.slice(0, at).trim(), value.slice(at + 1)];
  })(help, ...aliases);
}

export function repeated<T>(flag: Flag<T>): Flag<T[]> {
  return {
    ...flag,
    help: `${flag.help} (repeatable)`,
    parse: (value, before = []) => [...before, flag.parse(value, undefined)],
  };
}

/** Repeatable, and each value may hold several with commas between. */
export function list<T>(flag: Flag<T>): Flag<T[]> {
  const split = (value: string) =>
    value.split(",").flatMap((item) => (item.trim() ? [flag.parse(item.trim(), undefined)] : []));
  return { ...repeated(flag), parse: (value, before = []) => [...before, ...split(value)] };
}

export function required<T>(flag: Flag<T>): Mandatory<T> {
  return { ...flag, help: `${flag.help} (required)`, required: true };
}

/** Accepted, so that a command line from Fission gets an explanation, but left out of the help. */
export function unlisted<F extends Flag<unknown>>(flag: F): F {
  return { ...flag, help: "" };
}

export interface Action<F extends Flags> {
  /** The name, and then its aliases. */
  names: [string, ...string[]];
  summary: string;
  /** Flags that may also be given bare, in this order. */
  arguments?: string[];
  flags: F;
  /** For a command that only explains why it is absent. */
  takesAnything?: true;
  run(values: Values<F>, session: Session): Promise<void>;
}

export function action<F extends Flags>(definition: Action<F>): Action<Flags> {
  return definition;
}

export interface Group {
  names: [string, ...string[]];
  summary: string;
  /** Older names of `--namespace` that this group's commands take. */
  namespaceAliases?: string[];
  actions: Action<Flags>[];
}

export function addGroup(
  program: Command,
  { names: [name, ...aliases], summary, namespaceAliases = [], actions }: Group,
): void {
  const group = program.command(name).aliases(aliases).description(summary);
  for (const each of actions) addAction(group, each, namespaceAliases);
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

  for (const key of definition.arguments ?? []) command.argument(`[${key}]`, `the same as --${key}`);

  command.action(async () => {
    definition.arguments?.forEach((key, i) => (values[key] ??= command.args[i]));
    const missing = Object.keys(definition.flags).filter(
      (key) => "required" in (definition.flags[key] ?? {}) && !values[key],
    );
    if (missing.length > 0)
      throw new UserError(`Give ${missing.map((key) => `--${key}`).join(" and ")}. See --help.`);
    const session = new Session({ namespace, ...command.optsWithGlobals<GlobalOptions>() });
    await definition.run(values, session).finally(() => session.close());
  });
}

/** One spelling of a flag. */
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
 * Joins each flag of the command that `args` name to its value. Commander picks the global flags out first, and would
 * take the value of `--args "-v 2"` for one. It would also take whatever follows a bare toggle for its value.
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
      // `-f=false`, or `-fd` for `-f -d`.
      attached.push(`--${leading.name()}${more.startsWith("=") ? more : "=true"}`);
      if (!more.startsWith("=")) rest.unshift(`-${more}`);
    } else if (option?.optional) {
      attached.push(`--${option.name()}=${BOOLEAN.test(next ?? "") ? rest.shift() : true}`);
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
