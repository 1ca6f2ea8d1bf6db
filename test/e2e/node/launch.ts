/** Prepares the programs, namespaces and variables that `start.ts` needs to start the test nodes. */

import { delimiter, join } from "node:path";
import { writeImage } from "../../../scripts/image/archive.ts";
import { programs } from "../../../scripts/image/host-files.ts";
import { onPath } from "../../../src/local/paths.ts";
import { words } from "../../support/commands.ts";
import { condaTools, goTool, HELM } from "../../support/tools.ts";
import { PAUSE_IMAGE } from "./config.ts";

const FROM_CONDA = [
  "kubernetes-server=1.34.3",
  "kubernetes-client=1.34.3",
  "etcd=3.4.16",
  "coredns",
  "cni-plugins",
  HELM,
];
const FROM_SYSTEM = words("containerd ctr runc ip iptables conntrack unshare nsenter sysctl python3");
const KUBE_ROUTER = "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0";

async function requirePrograms(names: string[]): Promise<void> {
  for (const name of names) {
    if ((await onPath(name)).length === 0)
      throw new Error(`${name} is missing. .ci/run lists the Debian packages to install.`);
  }
}

/**
 * Installs the nodes' programs and returns their folder. `otherwise` is advice for a user who is not root.
 */
export async function nodePrograms(otherwise = ""): Promise<string> {
  if (process.getuid?.() !== 0) throw new Error(`A real node needs root. ${otherwise}`.trim());
  await requirePrograms(FROM_SYSTEM);
  return condaTools(FROM_CONDA);
}

/** Returns the folder of kube-router, which enforces NetworkPolicy, or `undefined` if Go is not installed. */
export async function findKubeRouter(): Promise<string | undefined> {
  const bin = await goTool(KUBE_ROUTER);
  if (bin) return requirePrograms(["ipset"]).then(() => bin);

  const problem = "NetworkPolicy is enforced by kube-router, which is built with Go. Put go on PATH.";
  if (process.env.E2E_REQUIRE_POLICY) throw new Error(problem);
  console.error(`Skipping the tests of NetworkPolicy. ${problem}`);
  return undefined;
}

export async function writePauseImage(folder: string): Promise<void> {
  const [sleep = ""] = await onPath("sleep");
  const pause = { layers: [programs([sleep]).layer], config: { Entrypoint: [sleep, "infinity"] } };
  await writeImage(pause, [PAUSE_IMAGE], join(folder, "pause.tar"));
}

/**
 * Wraps a command in private Linux namespaces, so that all of its processes end with it. PID 1 is a shell,
 * which reaps orphans.
 */
export function isolated(command: string[]): string[] {
  const unshare = words("unshare --net --mount --uts --pid --fork --kill-child --mount-proc");
  return [...unshare, "bash", "-c", '"$@"; exit $?', "bash", ...command];
}

/**
 * Returns the variables for `start.ts`. `images` are folders of archives. Without `kubeRouter`, NetworkPolicy
 * is not enforced.
 */
export function nodeVariables(
  dir: string,
  images: string[],
  bin: string,
  kubeRouter?: string,
): NodeJS.ProcessEnv {
  return {
    PATH: [bin, kubeRouter, process.env.PATH].filter(Boolean).join(delimiter),
    KUBECONFIG: join(dir, "kubeconfig"),
    E2E_OWN_NODE: dir,
    E2E_IMAGE_DIRS: images.join(delimiter),
    E2E_CNI_DIR: join(bin, "../lib/cni"),
    E2E_ENFORCES_POLICY: kubeRouter ? "true" : "",
  };
}
