/** An embedded cluster whose components can be hurt: through their API server, their clocks and their disk. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { COMPONENTS, type Component } from "../../src/api/names.ts";
import { MIB } from "../../src/base/streams.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { Child } from "../../src/local/child-process.ts";
import { findBubblewrap } from "../../src/local/node/sandbox.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { readState } from "../../src/local/state.ts";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { familyOf } from "../support/processes.ts";
import { startApiProxy } from "./api-proxy.ts";

export type Stage = Awaited<ReturnType<typeof startStage>>;

/** Runs in each component before its own code. SIGUSR2 moves its clock five minutes ahead, or back again. */
const preload = (port: number) => `
process.env.KUBERNETES_SERVICE_PORT = "${port}";
let skew = 0;
process.on("SIGUSR2", () => (skew = skew ? 0 : 300000));
const now = ((real) => () => real() + skew)(Date.now);
globalThis.Date = new Proxy(Object.assign(Date, { now }), {
  construct: (Real, given) => new Real(...(given.length > 0 ? given : [now()])),
});`;

/** A real filesystem of 64 MiB, which takes no root: it is in the mount namespace of a process of ours. */
async function smallDisk() {
  const bubblewrap = await findBubblewrap(new AbortController().signal);
  if (!bubblewrap) return undefined;
  let said = "";
  const mounts = ["--dev-bind", "/", "/", "--size", `${64 * MIB}`, "--tmpfs", "/mnt"];
  const holder = new Child({
    command: [bubblewrap, ...mounts, "--die-with-parent", "sh", "-c", "echo $$; exec sleep infinity"],
    onOutput: (chunk) => (said += chunk.toString()),
  });
  const pid = await eventually(() => /^\d+(?=\n)/.exec(said)![0]);
  return { path: `/proc/${pid}/root/mnt`, remove: () => holder.stop(0) };
}

export async function startStage() {
  const files = scratch();
  const dir = join(files.dir, "cluster");
  const summary = await startLocal(dir, "--empty");
  const cluster = await TestCluster.connect(summary);
  const pki = await ensurePki(join(dir, "pki"));
  const api = await startApiProxy((await loadKubeconfig([summary.kubeconfig])).server, pki);
  const disk = await smallDisk();
  const family = async () => familyOf((await readState(dir))!.pid!);

  if (disk) {
    const volumes = [{ name: "archives", hostPath: { path: disk.path } }];
    const patch = JSON.stringify({ spec: { template: { spec: { volumes } } } });
    await cluster.kubectl("patch deployment storagesvc -n cladding -p", patch);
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
    disk: disk?.path,
    etcd: /--etcd-servers=(\S+)/.exec((await family()).map(({ command }) => command).join(" "))![1]!,
    logOf: (component: Component) => readFileSync(join(dir, "logs", `${component}.log`), "utf8"),

    /** Once it is ready, and so past its preload. */
    pidOf: async (component: Component): Promise<number> => {
      await cluster.kubectl(`wait -n cladding pods -l svc=${component} --for condition=Ready --timeout 170s`);
      const isIt = (command: string) =>
        command.startsWith(process.execPath) && command.endsWith(` serve ${component}`);
      return eventually(async () => (await family()).find(({ command }) => isIt(command))!.pid);
    },

    async stop(keepLogs: boolean) {
      cluster.kube.close();
      await stopLocal(dir);
      api.close();
      await disk?.remove();
      if (keepLogs) console.error(`The cluster's logs are in ${join(dir, "logs")}`);
      else files.remove();
    },
  };
}
