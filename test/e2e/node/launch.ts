/** What a process needs from outside before it can start a real node, which `start.ts` then does. */
import { delimiter, join } from "node:path";
import { writeImage } from "../../../scripts/image/archive.ts";
import { programs } from "../../../scripts/image/host-files.ts";
import { onPath } from "../../../src/local/places.ts";
import { words } from "../../support/commands.ts";
import { condaTools, HELM } from "../../support/tools.ts";
import { PAUSE_IMAGE } from "./config.ts";

const FROM_CONDA = [
  "kubernetes-server=1.34.3",
  "kubernetes-client=1.34.3",
  "etcd=3.4.16",
  "coredns",
  "cni-plugins",
  HELM,
];
const FROM_SYSTEM = ["containerd", "ctr", "runc", "ip", "iptables", "conntrack", "unshare", "python3"];

/** Gives the folder of the programs that it has installed. `otherwise` is advice for those who are not root. */
export async function nodePrograms(otherwise = ""): Promise<string> {
  if (process.getuid?.() !== 0) throw new Error(`A real node needs root. ${otherwise}`.trim());
  for (const name of FROM_SYSTEM) {
    if ((await onPath(name)).length === 0)
      throw new Error(`${name} is missing. .ci/run lists the Debian packages to install.`);
  }
  return condaTools(FROM_CONDA);
}

export async function writePauseImage(folder: string): Promise<void> {
  const [sleep = ""] = await onPath("sleep");
  const pause = { layers: [programs([sleep]).layer], config: { Entrypoint: [sleep, "infinity"] } };
  await writeImage(pause, [PAUSE_IMAGE], join(folder, "pause.tar"));
}

/** In private namespaces, with which everything ends. Their first process is a shell, which reaps orphans. */
export function isolated(command: string[]): string[] {
  const unshare = words("unshare --net --mount --uts --pid --fork --kill-child --mount-proc");
  return [...unshare, "bash", "-c", '"$@"; exit $?', "bash", ...command];
}

/** `images` are folders of archives. */
export function nodeVariables(dir: string, images: string[], bin: string): NodeJS.ProcessEnv {
  return {
    KUBECONFIG: join(dir, "kubeconfig"),
    E2E_OWN_NODE: dir,
    E2E_IMAGE_DIRS: images.join(delimiter),
    E2E_CNI_DIR: join(bin, "../lib/cni"),
  };
}
