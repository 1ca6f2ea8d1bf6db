/**
 * Gives the importing test file exclusive use of an embedded cluster. Other files use the same cluster before
 * and after.
 */

import { connect } from "node:net";
import { createInterface } from "node:readline";
import { afterAll, inject } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import type { Summary } from "../../src/local/state.ts";
import { TestCluster } from "./cluster.ts";
import { scratch } from "./commands.ts";

/** The socket closes when this file's process ends, which is after its last hook. That frees the cluster. */
const socket = connect(inject("clusterSocket"));
const line = await createInterface(socket)[Symbol.asyncIterator]().next();
if (line.done) throw new Error("The embedded cluster did not start.");

export const summary = JSON.parse(line.value) as Summary;
export const cluster = await TestCluster.connect(summary);
export const files = scratch();

/** Tests of Python functions are reported as skipped on a machine that has no Python. */
export const withoutPython = summary.notes.some((note) => note.includes("Python"));

const tenants = async () =>
  (await cluster.kube.list(FissionTenants)).items.map(({ metadata }) => metadata.name);
const tenantsBefore = await tenants();

afterAll(async () => {
  // The pods of this file's tenants would otherwise take CPU from every later file.
  for (const name of await tenants()) if (!tenantsBefore.includes(name)) await cluster.dropTenant(name);
  cluster.kube.close();
  files.remove();
});
