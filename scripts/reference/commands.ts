/** Generates the reference of commands from the program that parses `clad`'s command line. */
import type { Command } from "commander";
import { slug } from "github-slugger";
import { blocks, code, sentence, table } from "./markdown.ts";

const INTRODUCTION = `This page lists every command of \`clad\` with its options. \`clad COMMAND --help\` shows the same descriptions.
[The command line](cli.md) explains the behaviour that the commands have in common.`;

/** Returns the page. It leaves out the commands and options that `--help` hides. */
export function commandsPage(program: Command): string {
  return blocks(
    "# Commands",
    INTRODUCTION,
    subcommandTable(program),
    "## Global options",
    "Every command accepts these options.",
    optionTable(program),
    ...subcommandsOf(program).map((command) => commandSection(command, "##")),
  );
}

function commandSection(command: Command, headingLevel: string): string {
  const subcommands = subcommandsOf(command);
  const aliases = command.aliases().map(code);
  return blocks(
    `${headingLevel} ${fullNameOf(command)}`,
    sentence(command.description()),
    aliases.length > 0 ? `Aliases: ${aliases.join(", ")}.` : "",
    subcommands.length > 0 ? "" : `\`\`\`\n${fullNameOf(command)} ${command.usage()}\n\`\`\``,
    argumentTable(command),
    optionTable(command),
    subcommandTable(command),
    ...subcommands.map((subcommand) => commandSection(subcommand, `${headingLevel}#`)),
  );
}

function fullNameOf(command: Command): string {
  return command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();
}

/** Returns the visible subcommands, without the `help` command that commander adds. */
function subcommandsOf(command: Command): Command[] {
  const visible = command.createHelp().visibleCommands(command);
  return visible.filter((each) => command.commands.includes(each));
}

function subcommandTable(command: Command): string {
  const rows = subcommandsOf(command).map((each) => [
    `[${code(fullNameOf(each))}](#${slug(fullNameOf(each))})`,
    sentence(each.summary() || each.description()),
  ]);
  return table(["Command", "Description"], rows);
}

function argumentTable(command: Command): string {
  const help = command.createHelp();
  const rows = command.registeredArguments.map((each) => [
    code(each.name()),
    sentence(help.argumentDescription(each)),
  ]);
  return table(["Argument", "Description"], rows);
}

function optionTable(command: Command): string {
  const help = command.createHelp();
  const rows = command.options
    .filter(({ hidden }) => !hidden)
    .map((option) => [code(help.optionTerm(option)), sentence(help.optionDescription(option))]);
  return table(["Option", "Description"], rows);
}
