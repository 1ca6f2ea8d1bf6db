/** Starts an embedded cluster in which the components' API server, clocks and disk can be made to fail. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { COMPONENTS, type Component } from "../../src/api/names.ts";
import { MIB } from "../../src/base/streams.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { findBubblewrap } from "../../src/local/node/sandbox.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { readState } from "../../src/local/state.ts";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { CLAD, scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { processTreeOf } from "../support/processes.ts";
import { startApiProxy } from "./api-proxy.ts";

export type Harness = Awaited<ReturnType<typeof startHarness>>;

/** A script that each component preloads. SIGUSR2 moves the clock five minutes ahead, or back again. */
const preload = (port: number) => `
process.env.KUBERNETES_SERVICE_PORT = "${port}";
let skew = 0;
process.on("SIGUSR2", () => (skew = skew ? 0 : 300000));
const now = ((real) => () => real() + skew)(Date.now);
globalThis.Date = new Proxy(Object.assign(Date, { now }), {
  construct: (Real, given) => new Real(...(given.length > 0 ? given : [now()])),
});`;

/**
 * Returns the command that starts the cluster with a 64 MiB filesystem at `path`. It needs no root, because only the
 * cluster's processes see that mount.
 */
async function withSmallDisk(path: string): Promise<string[] | undefined> {
  const bubblewrap = await findBubblewrap(new AbortController().signal);
  return bubblewrap
    ? [bubblewrap, "--dev-bind", "/", "/", "--size", `${64 * MIB}`, "--tmpfs", path, ...CLAD]
    : undefined;
}

/** `onSmallDisk` is the component whose volume can be filled. */
export async function startHarness(onSmallDisk: "storagesvc" | "statestore" = "storagesvc") {
  const files = scratch();
  const dir = join(files.dir, "cluster");
  const disk = join(files.dir, "disk");
  const clad = await withSmallDisk(disk);
  const summary = await startLocal(dir, "--empty", { clad });
  const cluster = await TestCluster.connect(summary);
  const pki = await ensurePki(join(dir, "pki"));
  const api = await startApiProxy((await loadKubeconfig([summary.kubeconfig])).server, pki);
  const pid = (await readState(dir))!.pid!;
  const processTree = () => processTreeOf(pid);

  if (clad) {
    const volumes = [{ name: onSmallDisk === "storagesvc" ? "archives" : "store", hostPath: { path: disk } }];
    const patch = JSON.stringify({ spec: { template: { spec: { volumes } } } });
    await cluster.kubectl(`patch deployment ${onSmallDisk} -n cladding -p`, patch);
  }
  await cluster.restart(COMPONENTS, {
    NODE_OPTIONS: `--expose-gc --require ${files.file("preload.cjs", preload(api.port))}`,
    PRUNE_INTERVAL: "1",
  });

  return {
    cluster,
    summary,
    api,
    pki,
    disk: clad && `/proc/${pid}/root${disk}`,
    etcd: /--etcd-servers=(\S+)/.exec((await processTree()).map(({ command }) => command).join(" "))![1]!,
    logOf: (component: Component) => readFileSync(join(dir, "logs", `${component}.log`), "utf8"),

    /** Returns a component's PID once it is ready, and so has run the preload script. */
    pidOf: async (component: Component): Promise<number> => {
      await cluster.kubectl(`wait -n cladding pods -l svc=${component} --for condition=Ready --timeout 170s`);
      const isComponent = (command: string) =>
        command.startsWith(process.execPath) && `${command} `.includes(` serve ${component} `);
      return eventually(async () => (await processTree()).find(({ command }) => isComponent(command))!.pid);
    },

    async stop(keepLogs: boolean) {
      cluster.kube.close();
      await stopLocal(dir);
      api.close();
      if (keepLogs) console.error(`The cluster's logs are in ${join(dir, "logs")}`);
      else files.remove();
    },
  };
}
