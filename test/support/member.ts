/** Helpers for tests that act as a member of a tenant. */

import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import { accountOf, isAuthorized } from "./access.ts";
import { functionReturning, TestCluster } from "./cluster.ts";
import type { Scratch } from "./commands.ts";
import { eventually } from "./eventually.ts";

/**
 * Returns a client of the cluster for a user who has only one of Kubernetes' default roles in one namespace.
 */
export async function asMember(
  cluster: TestCluster,
  files: Scratch,
  namespace: string,
  role: "admin" | "edit" | "view",
) {
  await cluster.kubectl(`create serviceaccount ${role} -n ${namespace}`);
  await cluster.kubectl(
    `create rolebinding ${role} -n ${namespace} --clusterrole ${role} --serviceaccount ${namespace}:${role}`,
  );
  const user = accountOf(role, namespace);
  const functions = { verb: "list", group: "fission.io", resource: "functions", namespace };
  await eventually(async () => expect(await isAuthorized(cluster.kube, user, functions)).toBe(true));

  const config = JSON.parse(await cluster.kubectl("config view --raw --flatten --minify -o json")) as {
    users: { user: object }[];
  };
  config.users[0]!.user = { token: (await cluster.kubectl(`create token ${role} -n ${namespace}`)).trim() };
  const kubeconfig = files.file(`${namespace}-${role}.json`, JSON.stringify(config));
  const member = await TestCluster.connect({ ...cluster.access, kubeconfig });
  return Object.assign(member, { user });
}

/** Writes a function that is too large to be stored in a Package, and returns the file's path. */
export function largeFunction(files: Scratch, body: string, bytes: number): string {
  return files.file(`${body}.js`, `${functionReturning(body)} // ${randomBytes(bytes / 2).toString("hex")}`);
}
