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

/** Where the examples keep the Secret that they share. */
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

/** The paths of the example routes that the cluster has now. */
export async function examplePaths(kube: KubeClient, signal: AbortSignal): Promise<string[]> {
  const { items } = await kube.list(HttpTriggers, { labelSelector: EXAMPLE_SELECTOR }, { signal });
  return items.flatMap(({ spec }) => spec.relativeurl || []);
}

/** We print an example's URL only after we have seen it answer. */
export async function awaitAnswer(router: string, path: string, signal: AbortSignal): Promise<void> {
  let last = "";
  const answers = async () => {
    const answer = await httpClient(router)({ target: path, signal });
    last = await textOf(answer);
    return isSuccess(answer);
  };
  if (await poll(answers, { timeoutMs: 2 * MINUTE, everyMs: 100, signal })) return;
  throw new UserError(
    `The example ${path} does not answer: ${last}\nStart without the examples by passing --empty.`,
  );
}
