/** Computes the candidates for shell completion. */

import type { Command, Option } from "commander";
import * as kinds from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { isCopy } from "../../api/packages.ts";
import { SECOND } from "../../base/time.ts";
import { ConfigMaps, Secrets } from "../../kube/kinds.ts";
import type { Kind, Stored } from "../../kube/objects.ts";
import { FlagOption } from "./register.ts";
import { Session } from "./context.ts";

interface Candidate {
  word: string;
  help?: string;
}

/** The kind of object that `--name` refers to in each command group. */
const GROUP_KINDS: Record<string, Kind> = {
  environment: kinds.Environments,
  function: kinds.Functions,
  alias: kinds.FunctionAliases,
  package: kinds.Packages,
  route: kinds.HttpTriggers,
  timetrigger: kinds.TimeTriggers,
  watch: kinds.WatchTriggers,
  mqtrigger: kinds.QueueTriggers,
  canary: kinds.CanaryConfigs,
};

const FLAG_KINDS: Record<string, Kind> = {
  env: kinds.Environments,
  function: kinds.Functions,
  newfunction: kinds.Functions,
  oldfunction: kinds.Functions,
  alias: kinds.FunctionAliases,
  "tool-alias": kinds.FunctionAliases,
  "function-alias": kinds.FunctionAliases,
  version: kinds.FunctionVersions,
  "function-version": kinds.FunctionVersions,
  "secondary-version": kinds.FunctionVersions,
  to: kinds.FunctionVersions,
  "env-from-secret": Secrets,
  "env-from-configmap": ConfigMaps,
  httptrigger: kinds.HttpTriggers,
  pkgname: kinds.Packages,
  secret: Secrets,
  configmap: ConfigMaps,
  namespace: kinds.FissionTenants,
};

/** Returns the candidates for the last of `words`, which are the arguments after the program's name. */
export async function complete(program: Command, words: string[]): Promise<Candidate[]> {
  // Bash splits `--flag=value` into three words and replaces the last. Other shells keep one word and replace
  // all of it.
  const [, attached = "", typed = ""] = /^(--[^=]+=)?=?(.*)$/s.exec(words.at(-1) ?? "") ?? [];
  const before = [...words.slice(0, -1), attached].flatMap((word) =>
    word.startsWith("--") ? word.split("=") : word,
  );

  let command = program;
  let awaiting: Option | undefined;
  const given: Record<string, string> = {};
  for (const word of before.filter((each) => each && each !== "=")) {
    if (awaiting) given[awaiting.attributeName()] = word;
    else
      command = command.commands.find((each) => [each.name(), ...each.aliases()].includes(word)) ?? command;
    const options: Option[] = awaiting ? [] : [...command.options, ...program.options];
    awaiting = options.find(({ long, short, required }) => required && [long, short].includes(word));
  }

  const candidates: Candidate[] = awaiting
    ? (await valuesOf(awaiting, command, given)).map((word) => ({ word }))
    : wordsOf(command, typed);
  return candidates
    .filter(({ word }) => word.startsWith(typed))
    .map((each) => ({ ...each, word: attached + each.word }));
}

function wordsOf(command: Command, typed: string): Candidate[] {
  const help = command.createHelp();
  const next = [
    ...help.visibleCommands(command).flatMap((each) =>
      // An alias is offered only if the command's name does not match. Otherwise the shell could not complete
      // the name.
      [each.name(), ...each.aliases()]
        .filter((word) => word.startsWith(typed))
        .slice(0, 1)
        .map((word) => ({ word, help: each.description() })),
    ),
    ...command.registeredArguments.flatMap(({ argChoices = [] }) => argChoices.map((word) => ({ word }))),
  ];
  if (next.length > 0 && !typed.startsWith("-")) return next;
  return [...help.visibleOptions(command), ...help.visibleGlobalOptions(command)].map(
    ({ long = "", description }) => ({ word: long, help: description }),
  );
}

async function valuesOf(
  option: Option,
  command: Command,
  given: Record<string, string>,
): Promise<readonly string[]> {
  const { key, flag } = option instanceof FlagOption ? option : { key: option.name(), flag: undefined };
  const namesExisting = key === "name" && !["create", "run-container"].includes(command.name());
  const group = command.parent?.name() ?? "";
  const kind = namesExisting ? GROUP_KINDS[group] : FLAG_KINDS[key];
  // Other groups use `--version` and `--to` for something else.
  const isOtherFlag = ["version", "to"].includes(key) && !["function", "alias"].includes(group);
  if (!kind || isOtherFlag) return flag?.choices ?? [];
  const fn = group === "function" ? given.name : given.function;

  const session = new Session(given);
  try {
    const { kube, namespace } = await session.connect();
    const scope = { namespace: kind === kinds.FissionTenants ? undefined : namespace, metadataOnly: true };
    const { items } = await kube.list(kind, scope, { signal: AbortSignal.timeout(3 * SECOND) });
    const isOfFunction = ({ metadata }: Stored) => !fn || (metadata.labels?.[Label.versionOf] ?? fn) === fn;
    return (kind === kinds.Packages ? items.filter((pkg) => !isCopy(pkg)) : items.filter(isOfFunction)).map(
      ({ metadata }) => metadata.name,
    );
  } catch {
    // An error message would garble the user's prompt.
    return [];
  } finally {
    session.close();
  }
}
