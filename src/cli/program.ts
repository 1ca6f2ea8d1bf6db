/** Assembles the `clad` command from its command groups, and runs it. */

import { Argument, Command, Option } from "commander";
import { COMPONENTS, type Component } from "../api/names.ts";
import { aliasCommands } from "./commands/alias.ts";
import { archiveCommands } from "./commands/archive.ts";
import { canaryCommands } from "./commands/canary.ts";
import { addCompletion } from "./commands/completion.ts";
import { consoleCommand } from "./commands/console.ts";
import { dev } from "./commands/dev/index.ts";
import { doctor } from "./commands/doctor/index.ts";
import { environmentCommands } from "./commands/environment.ts";
import { functionCommands } from "./commands/function/index.ts";
import { init } from "./commands/init/index.ts";
import { keyCommands } from "./commands/keys/index.ts";
import { localCommands } from "./commands/local/index.ts";
import { packageCommands } from "./commands/package/index.ts";
import { queueTriggerCommands } from "./commands/trigger/mq.ts";
import { routeCommands } from "./commands/route.ts";
import { sharingCommands } from "./commands/sharing/index.ts";
import { specCommands } from "./commands/spec.ts";
import { supportCommands } from "./commands/support/index.ts";
import { tenantCommands } from "./commands/tenant/index.ts";
import { timeTriggerCommands } from "./commands/trigger/time.ts";
import { tokenCommands } from "./commands/token.ts";
import { upgradeCommands } from "./commands/upgrade/index.ts";
import { version } from "./commands/version.ts";
import { watchTriggerCommands } from "./commands/trigger/watch.ts";
import { exitAfter } from "../component/exit.ts";
import { formatError } from "./framework/format-error.ts";
import { addAction, addGroup, attachValues } from "./framework/register.ts";
import { storeCommands } from "./commands/store.ts";
import { topic, workflow } from "./commands/unsupported.ts";

/** The commands that only Cladding's own pods run. They are implemented in `bin/`, which passes them in. */
export interface PodCommands {
  serve(component: Component): Promise<void>;
  prepareCluster(): Promise<void>;
}

export function runCommand(args: string[], podCommands: PodCommands): Promise<void> {
  const program = createProgram(podCommands);
  // `--version` cannot be a global flag, because `env create` and others have one of their own.
  const parsed = () =>
    args.join() === "--version" ? ["version", "--client-only"] : attachValues(program, args);
  return exitAfter(
    () => program.parseAsync(parsed(), { from: "user" }),
    formatError,
    () => Number(program.opts().verbosity) >= 2,
  );
}

/** Returns the tree of commands. A caller that only reads the tree can leave out `podCommands`. */
export function createProgram(podCommands?: PodCommands): Command {
  const program = new Command("clad")
    .description("Runs serverless functions for many teams on one Kubernetes cluster, with Fission's API.")
    .option(
      "-n, --namespace <namespace>",
      "the namespace of the tenant to work in (default: the kubeconfig's namespace)",
    )
    .option("--kube-context <context>", "the kubeconfig context to use")
    .addOption(new Option("-v, --verbosity <level>", "the level of detail; 2 adds a stack trace to errors"))
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error/, "Error")) });

  addAction(program, init);
  for (const group of [
    localCommands,
    tenantCommands,
    environmentCommands,
    functionCommands,
    aliasCommands,
    packageCommands,
    routeCommands,
    timeTriggerCommands,
    watchTriggerCommands,
    queueTriggerCommands,
    canaryCommands,
    specCommands,
    archiveCommands,
    storeCommands,
    ...sharingCommands,
    tokenCommands,
    keyCommands,
    upgradeCommands,
    supportCommands,
  ]) {
    addGroup(program, group);
  }
  program
    .command("serve")
    .description("run one of Cladding's components; Cladding's own pods use this command")
    .addArgument(new Argument("<component>").choices(COMPONENTS))
    .action((component: Component) => podCommands?.serve(component));
  program
    .command("prepare-cluster", { hidden: true })
    .description("prepare the cluster; the chart's hook runs this before an install or upgrade")
    .action(() => podCommands?.prepareCluster());
  addAction(program, dev);
  addAction(program, consoleCommand);
  addAction(program, doctor);
  addAction(program, version);
  addAction(program, topic);
  addAction(program, workflow);
  addCompletion(program);
  return program;
}
