// Runs the end-to-end tests: on the cluster in KUBECONFIG if an image is named, and otherwise on a node of their own.
import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { writeImage } from "../../scripts/image/archive.ts";
import { programs } from "../../scripts/image/host-files.ts";
import { buildImage, IMAGES } from "../../scripts/image/images.ts";
import { messageOf } from "../../src/base/errors.ts";
import { onPath } from "../../src/local/places.ts";
import { scratch } from "../support/commands.ts";
import { findMinio } from "../support/minio.ts";
import { condaTools } from "../support/tools.ts";
import { PAUSE_IMAGE } from "./node/config.ts";

const HELM = "kubernetes-helm=4.2.0";
const FROM_CONDA = [
  "kubernetes-server=1.34.3",
  "kubernetes-client=1.34.3",
  "etcd=3.4.16",
  "coredns",
  "cni-plugins",
  HELM,
];
const FROM_SYSTEM = ["containerd", "ctr", "runc", "ip", "iptables", "conntrack", "unshare", "python3"];

const VITEST = [
  process.execPath,
  "node_modules/vitest/vitest.mjs",
  "run",
  "--config",
  "test/e2e/vitest.config.ts",
  ...process.argv.slice(2),
];

function run(
  [program = "", ...args]: string[],
  bin: string | undefined,
  env: NodeJS.ProcessEnv = {},
): number {
  const PATH = [bin, process.env.PATH].filter(Boolean).join(delimiter);
  return spawnSync(program, args, { stdio: "inherit", env: { ...process.env, ...env, PATH } }).status ?? 1;
}

async function onGivenCluster(): Promise<number> {
  if (!process.env.KUBECONFIG)
    throw new Error("With E2E_IMAGE, set KUBECONFIG to a cluster that can be thrown away.");
  return run(VITEST, (await onPath("helm")).length > 0 ? undefined : await condaTools([HELM]));
}

async function onOwnNode(): Promise<number> {
  if (process.getuid?.() !== 0)
    throw new Error("A real node needs root. Or set KUBECONFIG and E2E_IMAGE to use another cluster.");
  for (const name of FROM_SYSTEM) {
    if ((await onPath(name)).length === 0)
      throw new Error(`${name} is missing. .ci/run lists the Debian packages to install.`);
  }
  const bin = await condaTools(FROM_CONDA);
  // Now, because the tests have no network to install it from.
  await findMinio();
  const { dir } = scratch();

  console.error("Building the images");
  const node = process.env.E2E_NODE_PROGRAM ?? process.execPath;
  for (const name of IMAGES) {
    const tags = [`localhost/${name}:e2e`, `localhost/${name}:next`];
    await buildImage(name, { tags, node, output: join(dir, "images", `${name}.tar`) });
  }
  const [sleep = ""] = await onPath("sleep");
  const pause = { layers: [programs([sleep]).layer], config: { Entrypoint: [sleep, "infinity"] } };
  await writeImage(pause, [PAUSE_IMAGE], join(dir, "images", "pause.tar"));

  // Everything runs in these namespaces and ends with them. Their first process is a shell, which reaps orphans.
  const isolated = [
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
  ];
  const status = run([...isolated, "bash", "-c", '"$@"; exit $?', "bash", ...VITEST], bin, {
    KUBECONFIG: join(dir, "kubeconfig"),
    E2E_OWN_NODE: dir,
    E2E_CNI_DIR: join(bin, "../lib/cni"),
    E2E_IMAGE: "localhost/cladding:e2e",
    E2E_NEXT_TAG: "next",
    E2E_NODE_IMAGE: "localhost/node-env:e2e",
    E2E_PYTHON_IMAGE: "localhost/python-env:e2e",
  });
  rmSync(status === 0 ? dir : join(dir, "images"), { recursive: true, force: true });
  if (status !== 0) console.error(`The node's logs are in ${join(dir, "logs")}`);
  return status;
}

process.exitCode = await (process.env.E2E_IMAGE ? onGivenCluster() : onOwnNode()).catch((error: unknown) => {
  console.error(`Error: ${messageOf(error)}`);
  return 1;
});
