/** The `clad local` commands, which start and stop a cluster on the user's machine. */

import { appendFile, readFile, rm, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { parseIssuers, type IssuerSettings } from "../../../api/oidc-issuers.ts";
import { decodeText } from "../../../base/decode-text.ts";
import { ignoreMissing, messageOf, UserError } from "../../../base/errors.ts";
import { MINUTE, poll, terminationSignal } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { defaultClusterDir, packaged } from "../../../local/paths.ts";
import { shellQuote } from "../../../base/shell.ts";
import { canonicalDir, findRunning, readState, type Summary } from "../../../local/state.ts";
import { connectToParent, startDetached } from "./detach.ts";
import { action, list, oneOf, port, repeated, text, toggle, type Group } from "../../framework/flags.ts";
import { printData, table } from "../../output/printers.ts";
import { terminalProgress } from "../../output/progress.ts";
import { checkedName } from "../../framework/context.ts";
import { warnOnce, print } from "../../output/terminal.ts";

const DIR = { dir: text("the directory for the cluster's state (default ~/.local/state/cladding/local)") };

/**
 * The file that holds the console's sign-in link. It is in the cluster's directory, which only its owner can
 * read. The link is not in the summary, because any local user can request that.
 */
const CONSOLE_LINK = "console-link";

async function serveConsole(dir: string, kube: KubeClient, signal: AbortSignal): Promise<void> {
  const { startConsole } = await import("../../console/server.ts");
  const onLink = (url: string) => writeFile(join(dir, CONSOLE_LINK), url, { mode: 0o600 });
  await startConsole({ kube, namespace: "default" }, { signal, onLink });
}

async function readIssuers(urls: string[] = [], caFile?: string): Promise<IssuerSettings[]> {
  if (caFile && urls.length === 0) throw new UserError("--oidc-ca needs --oidc-issuer.");
  const bytes = caFile
    ? await readFile(caFile).catch((error: unknown) => {
        throw new UserError(`Cannot read the file of --oidc-ca: ${messageOf(error)}`);
      })
    : undefined;
  const ca = bytes && decodeText(bytes);
  return parseIssuers(urls.map((issuer) => ({ issuer, ca })));
}

export function downCommand(dir: string): string {
  return `clad local down${dir === defaultClusterDir() ? "" : ` --dir ${shellQuote(dir)}`}`;
}

function describe(summary: Summary & { console?: string }, detached: boolean): string {
  const { dir, env, examples, notes, router, storage, mcp, kubeconfig, kubectl } = summary;
  const locations = {
    ...(summary.console && { console: summary.console }),
    router,
    storage,
    ...(mcp && { mcp }),
    kubeconfig,
    kubectl,
  };
  const indent = (lines: string[]) => lines.map((line) => `  ${line}`).join("\n");
  const hello = shellQuote(relative(process.cwd(), packaged("examples/hello.js")));
  const commands = [
    `source ${shellQuote(env)}`,
    ...examples.map((url) => `curl ${url.replace(router, "$ROUTER")}`),
    "clad tenant enable -n team-c",
    "clad env create -n team-c --name node --runtime node",
    `clad fn create -n team-c --name hello --env node --code ${hello}${examples.length > 0 ? " --secret db" : ""} --url /team-c/hello`,
    "curl $ROUTER/team-c/hello",
  ];
  return [
    "\nCladding is running.",
    indent(table(Object.entries(locations)).split("\n")),
    `Try this${detached ? "" : " in another terminal"}. The first line sets KUBECONFIG and ROUTER, and puts clad and kubectl on PATH.`,
    indent(commands),
    "Functions run as processes of your user: this cluster does not isolate code.",
    ...notes,
    `Stop it with ${detached ? `"${downCommand(dir)}"` : "Ctrl-C"}. Its state is kept.`,
  ].join("\n\n");
}

const up = action({
  names: ["up"],
  summary: "start Kubernetes and Cladding as processes on this machine",
  flags: {
    ...DIR,
    empty: toggle("do not deploy the examples"),
    detach: toggle("run the cluster in the background, and return once it is ready", "d"),
    audit: toggle("record every request from a pod to the API server in logs/audit.log"),
    port: port("the router's port (default: any free port)"),
    "propagation-namespace": list(text("a namespace that is not a tenant, but may share or receive Secrets")),
    "oidc-issuer": repeated(
      text("the URL of an issuer whose tokens routes with --auth oidc can accept, until the cluster stops"),
    ),
    "oidc-ca": text("a PEM file with the CA certificate of those issuers, if it is not a public CA"),
    output: oneOf(["json", "yaml"], "print the cluster's addresses and paths in this format", "o"),
  },
  async run(flags) {
    const dir = await canonicalDir(flags.dir ?? defaultClusterDir());
    const propagationNamespaces = (flags["propagation-namespace"] ?? []).map((name) =>
      checkedName(name, "namespace"),
    );
    const issuers = await readIssuers(flags["oidc-issuer"], flags["oidc-ca"]);
    const show = async (shared: Summary, detached: boolean) => {
      const link = await readFile(join(dir, CONSOLE_LINK), "utf8").catch(ignoreMissing);
      const summary = { ...shared, console: link };
      if (!(await printData(summary, flags.output))) print(describe(summary, detached));
    };

    const running = await findRunning(dir);
    if (running && !running.summary)
      throw new UserError(`The cluster in ${dir} is already starting. Wait, or run "clad local down".`);
    if (running?.summary) {
      warnOnce("This cluster is running already, and has been left as it is.");
      return show(running.summary, true);
    }
    const parent = connectToParent();
    if (flags.detach && !parent) return show(await startDetached(terminalProgress()), true);

    const { runCluster } = await import("../../../local/cluster.ts");
    const progress = parent?.progress ?? terminalProgress();
    const onReady = parent?.ready ?? ((summary: Summary) => void show(summary, false));
    const stop = terminationSignal();
    stop.addEventListener("abort", () => progress.step("\nStopping"));
    try {
      await runCluster(
        {
          dir,
          withExamples: !flags.empty,
          audit: flags.audit ?? false,
          routerPort: flags.port,
          propagationNamespaces,
          issuers,
          progress,
          alongside: (kube, signal) => serveConsole(dir, kube, signal),
          onReady,
        },
        stop,
      );
    } catch (error) {
      // Also write the error to the log, because the parent of a detached cluster may have exited.
      await appendFile(join(dir, "logs", "node.log"), `${messageOf(error)}\n`).catch(() => undefined);
      await parent?.failed(messageOf(error));
      throw error;
    }
  },
});

const down = action({
  names: ["down"],
  summary: "stop the cluster, keeping its state",
  flags: { ...DIR, purge: toggle("also delete the cluster's state") },
  async run(flags) {
    const dir = await canonicalDir(flags.dir ?? defaultClusterDir());
    if (!(await readState(dir))) return print(`There is no cluster in ${dir}`);

    const running = await findRunning(dir);
    if (running) {
      process.kill(running.pid, "SIGTERM");
      const stopped = await poll(async () => !(await findRunning(dir)), { timeoutMs: MINUTE, everyMs: 100 });
      if (!stopped) process.kill(running.pid, "SIGKILL");
    }
    print(running ? "The cluster has stopped" : "The cluster was not running");
    if (!flags.purge) return;
    await rm(dir, { recursive: true, force: true, maxRetries: 3 });
    print(`Deleted ${dir}`);
  },
});

export const localCommands: Group = {
  names: ["local"],
  summary: "run a whole cluster on this machine, with no root and no Docker",
  actions: [up, down],
};
