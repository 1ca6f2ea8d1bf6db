import type { Command, Option } from "commander";
import { expect, test } from "vitest";
import { createProgram } from "../program.ts";
import { attachValues } from "./register.ts";

const program = createProgram();

function commandsUnder(command: Command, path: string[] = []): [string, Command][] {
  if (command.commands.length === 0) return [[path.join(" "), command]];
  return command.commands.flatMap((each) => commandsUnder(each, [...path, each.name()]));
}
const COMMANDS = new Map(commandsUnder(program));

/** Returns the parsed options of a command, without running the command. */
function parse(name: string, ...args: string[]) {
  const command = COMMANDS.get(name)!;
  command.exitOverride().configureOutput({ outputError: () => undefined });
  command.action(() => undefined);
  program.parse(attachValues(program, [...name.split(" "), ...args]), { from: "user" });
  return { ...command.optsWithGlobals(), bare: command.args };
}

const isToggle = ({ optional, flags }: Option) => optional && !flags.includes("[selector]");
const spellings = ({ short, long }: Option) => [short, long].filter((each) => each !== undefined);

test.each([...COMMANDS].filter(([, { options }]) => options.some(isToggle)))(
  "the toggles of %s take no other word for their value",
  (name, { options, registeredArguments }) => {
    const toggles = options.filter(isToggle);
    for (const toggle of toggles) {
      const key = toggle.attributeName();
      for (const flag of spellings(toggle)) {
        expect(parse(name, flag)).toEqual({ [key]: true, bare: [] });
        expect(parse(name, `${flag}=false`)).toEqual({ [key]: false, bare: [] });
        expect(parse(name, flag, "false")).toEqual({ [key]: false, bare: [] });
        expect(parse(name, flag, "-n", "a")).toEqual({ [key]: true, namespace: "a", bare: [] });
        if (registeredArguments.length > 0)
          expect(parse(name, flag, "word")).toEqual({ [key]: true, bare: ["word"] });
        for (const other of toggles) {
          for (const next of spellings(other))
            expect(parse(name, flag, next)).toEqual({ [key]: true, [other.attributeName()]: true, bare: [] });
        }
      }
    }
  },
);

test("a selector is optional, and a flag after it is not its value", () => {
  const gold = { toTenants: { matchLabels: { tier: "gold" } }, bare: ["db"] };
  expect(parse("secret share", "db", "--to-tenants", "tier=gold")).toEqual(gold);
  expect(parse("secret share", "--to-tenants=tier=gold", "db")).toEqual(gold);
  expect(parse("secret share", "db", "--to-tenants", "-n", "a")).toEqual({
    toTenants: {},
    namespace: "a",
    bare: ["db"],
  });
});

test("short toggles can be joined", () => {
  expect(parse("function log", "-fd")).toEqual({ follow: true, detail: true, bare: [] });
});

test("a value may look like a flag", () => {
  for (const value of ["-v 2", "-n", "--namespace=a"])
    expect(parse("function run-container", "--args", value)).toEqual({ args: value, bare: [] });
});

test("a word after a toggle that is no value of it is refused", () => {
  expect(() => parse("function log", "--follow", "maybe")).toThrow("too many arguments");
  expect(() => parse("function log", "--follow=maybe")).toThrow("Give true or false");
});
