/** Deploys the bundled examples to the embedded cluster. */

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { HttpTriggers } from "../api/kinds.ts";
import { UserError } from "../base/errors.ts";
import { httpClient, isSuccess, textOf } from "../base/http-client.ts";
import { MINUTE, poll } from "../base/time.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Manifest } from "../kube/kinds.ts";
import { packaged } from "./paths.ts";

/** The namespace of the Secret that the examples share. */
export const EXAMPLE_PLATFORM = "platform";

const EXAMPLE_SELECTOR = "cladding.dev/example";

export async function exampleFiles(): Promise<string[]> {
  return (await readdir(packaged("examples"))).filter((name) => name.endsWith(".yaml")).sort();
}

export async function applyExample(kube: KubeClient, file: string, signal: AbortSignal): Promise<void> {
  for (const document of parseAllDocuments(await readFile(join(packaged("examples"), file), "utf8"))) {
    await kube.apply(document.toJS() as Manifest, { signal });
  }
}

/** Returns the paths of the example HTTPTriggers that exist in the cluster. */
export async function examplePaths(kube: KubeClient, signal: AbortSignal): Promise<string[]> {
  const { items } = await kube.list(HttpTriggers, { labelSelector: EXAMPLE_SELECTOR }, { signal });
  return items.flatMap(({ spec }) => spec.relativeurl || []);
}

/** Waits until an example responds successfully, so that `clad local up` prints only URLs that work. */
export async function waitForExample(router: string, path: string, signal: AbortSignal): Promise<void> {
  let lastBody = "";
  const responds = async () => {
    const response = await httpClient(router)({ target: path, signal });
    lastBody = await textOf(response);
    return isSuccess(response);
  };
  if (await poll(responds, { timeoutMs: 2 * MINUTE, everyMs: 100, signal })) return;
  throw new UserError(
    `The example ${path} does not respond: ${lastBody}\nStart without the examples by passing --empty.`,
  );
}
