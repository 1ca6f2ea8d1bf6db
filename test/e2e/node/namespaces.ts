/** Creates the Linux namespaces that act as the nodes' machines, and the network link between them. */

import { readFileSync } from "node:fs";
import { onAbort } from "../../../src/base/time.ts";
import { ManagedProcess } from "../../../src/local/child-process.ts";
import { succeed, words } from "../../support/commands.ts";
import { eventually } from "../../support/eventually.ts";
import { NODE_1, NODE_2, type TestNode } from "./config.ts";
import { onNode, pidOf, runOn, writeFile } from "./processes.ts";

/**
 * The sysctls that the kubelet writes at startup. They are not namespaced, so they would change the whole
 * machine.
 */
const HOST_SYSCTLS = words(
  "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes",
);

const PRIVATE_FOLDERS = words("/run /var/log /var/lib/cni /var/lib/containerd /var/lib/kubelet");

/**
 * Sets up the nodes. The first uses this process's namespaces, and the second's last until `signal` aborts.
 */
export async function createMachines(nodes: TestNode[], signal: AbortSignal): Promise<void> {
  if (process.ppid !== 1)
    throw new Error('Start these tests with "npm run test:e2e", which gives them namespaces of their own.');
  if (nodes.includes(NODE_2)) {
    await createNamespaces(NODE_2, signal);
    await succeed(
      words(`ip link add eth0 type veth peer name eth0 netns ${pidOf(NODE_2.name, "namespaces")}`),
    );
  } else {
    await succeed(words("ip link add eth0 type veth peer name unused"));
    await succeed(words("ip link set unused up"));
  }
  await Promise.all(nodes.flatMap((node) => [mountPrivateFiles(node), configureNetwork(node, nodes)]));
}

async function createNamespaces({ name }: TestNode, signal: AbortSignal): Promise<void> {
  let output = "";
  const holder = new ManagedProcess({
    command: words("unshare --net --mount --uts sh -c", ["echo $$; exec sleep infinity"]),
    onOutput: (chunk) => (output += chunk.toString()),
  });
  onAbort(signal, () => holder.signal("SIGKILL"));
  writeFile(`${name}/namespaces.pid`, await eventually(() => /^\d+(?=\n)/.exec(output)![0]));
}

async function mountPrivateFiles({ name }: TestNode): Promise<void> {
  await runOn(name, "mount --make-rshared /");
  for (const path of PRIVATE_FOLDERS) await runOn(name, "mount --mkdir -t tmpfs tmpfs", path);
  for (const setting of HOST_SYSCTLS) {
    const path = `/proc/sys/${setting}`;
    await runOn(
      name,
      "mount --bind",
      writeFile(`${name}/settings/${setting}`, readFileSync(path, "utf8")),
      path,
    );
  }
}

async function configureNetwork(node: TestNode, nodes: TestNode[]): Promise<void> {
  const commands = [
    "link set lo up",
    "link set eth0 up",
    `address add ${node.ip}/24 dev eth0`,
    // Without a default route, a connection to a Service IP would fail before it reached kube-proxy's rules.
    "route add default dev eth0",
    ...nodes.filter((other) => other !== node).map(({ podRange, ip }) => `route add ${podRange} via ${ip}`),
  ];
  await succeed(onNode(node.name, words("ip -batch -")), { input: commands.join("\n") });
  await runOn(node.name, "sysctl net.ipv4.ip_forward=1");
}

/**
 * Silently drops every packet between the nodes, as a cloud network does. Returns a function that restores
 * the link.
 */
export async function cutLink(): Promise<() => Promise<void>> {
  const change = async (action: string) => {
    await runOn(NODE_2.name, `iptables -t raw ${action} PREROUTING -i eth0 -j DROP`);
    await runOn(NODE_1.name, `iptables -t raw ${action} PREROUTING -i eth0 -j DROP`);
  };
  await change("--insert");
  return () => change("--delete");
}
