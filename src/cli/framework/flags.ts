/**
 * Declares commands and their flags, once for both the parser and the type checker. As in Fission's CLI, a
 * flag can have several long names.
 */

import { InvalidArgumentError } from "commander";
import { parseDuration, parseLongDuration } from "../../base/duration.ts";
import { Session } from "./context.ts";

export interface Flag<T> {
  help: string;
  placeholder: string;
  /** Other names for the flag. A single letter becomes a short flag. */
  aliases: string[];
  choices?: readonly string[];
  parse(text: string, previous: T | undefined): T;
}

type Mandatory<T> = Flag<T> & { required: true };

export type Flags = Record<string, Flag<unknown>>;

/** The parsed values of a set of flags. A flag that is not required can be `undefined`. */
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

export const BOOLEAN = /^(true|false)$/i;

/** A boolean flag. It is true without a value, and `--flag=false` turns a setting off in an update. */
export const toggle = define<boolean>("[bool]", (value) => {
  if (!BOOLEAN.test(value)) throw new InvalidArgumentError("Give true or false, or no value.");
  return value.toLowerCase() === "true";
});

/** A duration such as `90s`, parsed to milliseconds. */
export const duration = define<number>("<duration>", (value) => {
  const ms = parseDuration(value);
  if (ms === undefined) throw new InvalidArgumentError("Give a duration such as 90s or 2m.");
  return ms;
});

/** A time in the past, given as a duration such as `30d`, a date in UTC, or a time with a zone. In milliseconds since 1970. */
export const since = define<number>("<time>", (value) => {
  const isTime = /^\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-][\d:]+))?$/.test(value);
  const time = isTime ? Date.parse(value) : Date.now() - (parseLongDuration(value) ?? NaN);
  if (Number.isNaN(time))
    throw new InvalidArgumentError(
      "Give a duration such as 2h or 30d, or a time such as 2030-01-31 or 2030-01-31T12:00:00Z.",
    );
  return Math.max(Math.floor(time), 0);
});

export function oneOf<const T extends string>(
  choices: readonly T[],
  help: string,
  ...aliases: string[]
): Flag<T> {
  const flag = define<T>(`<${choices.length > 4 ? "name" : choices.filter(Boolean).join("|")}>`, (value) => {
    const choice = choices.find((each) => each.toLowerCase() === value.toLowerCase());
    if (!choice)
      throw new InvalidArgumentError(`Choose from ${choices.map((each) => each || '""').join(", ")}.`);
    return choice;
  })(help, ...aliases);
  return { ...flag, choices };
}

/** A `key=value` flag, with any separator. The value can also contain the separator. */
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

/** A flag that can be repeated, and that also takes several values separated by commas. */
export function list<T>(flag: Flag<T>): Flag<T[]> {
  const split = (value: string) =>
    value.split(",").flatMap((item) => (item.trim() ? [flag.parse(item.trim(), undefined)] : []));
  return { ...repeated(flag), parse: (value, before = []) => [...before, ...split(value)] };
}

export function required<T>(flag: Flag<T>): Mandatory<T> {
  return { ...flag, help: `${flag.help} (required)`, required: true };
}

/**
 * Hides a flag from the help. It is still accepted, so that a command line written for Fission gets an
 * explanation.
 */
export function unlisted<F extends Flag<unknown>>(flag: F): F {
  return { ...flag, help: "" };
}

/** A command, such as `create` in `clad function create`. */
export interface Action<F extends Flags> {
  /** The name, followed by its aliases. */
  names: [string, ...string[]];
  summary: string;
  /** The flags that can also be given as positional arguments, in this order. */
  arguments?: string[];
  flags: F;
  /** Accepts any flags and arguments. It is for a command that only explains why it is not supported. */
  takesAnything?: true;
  run(values: Values<F>, session: Session): Promise<void>;
}

/** Declares a command, and infers the types of its flag values. */
export function action<F extends Flags>(definition: Action<F>): Action<Flags> {
  return definition;
}

export interface Group {
  names: [string, ...string[]];
  summary: string;
  /** Fission's older names for `--namespace`, which this group's commands accept. */
  namespaceAliases?: string[];
  actions: Action<Flags>[];
  /** Groups within this one, such as `key` in `clad route key create`. */
  groups?: Group[];
}
