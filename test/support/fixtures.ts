import { afterAll, inject } from "vitest";
import { TestCluster } from "./cluster.ts";
import { scratch } from "./commands.ts";

export const summary = inject("cluster");
export const cluster = await TestCluster.connect(summary);
export const files = scratch();

/** Tests of Python functions are reported as skipped on a machine that has no Python. */
export const withoutPython = summary.notes.some((note) => note.includes("Python"));

afterAll(() => {
  cluster.kube.close();
  files.remove();
});
