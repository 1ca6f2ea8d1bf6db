/** Collects the objects and logs of a namespace for a support dump. */

import { stripVTControlCharacters } from "node:util";
import type { Pod } from "kubernetes-types/core/v1.js";
import { BUILDER_SELECTOR, FUNCTION_SELECTOR } from "../../../api/function-pods.ts";
import * as fission from "../../../api/kinds.ts";
import { COMPONENTS, FETCHER_CONTAINER, Label } from "../../../api/names.ts";
import { messageOf } from "../../../base/errors.ts";
import { textOf } from "../../../base/http-client.ts";
import { MIB } from "../../../base/streams.ts";
import { MINUTE } from "../../../base/time.ts";
import { toYaml } from "../../../base/yaml.ts";
import { hasStatus, pathOf, withQuery, type KubeClient } from "../../../kube/client.ts";
import * as core from "../../../kube/kinds.ts";
import { refOf, type Kind, type KubeObject, type Stored } from "../../../kube/objects.ts";
import { asManifest } from "../../output/printers.ts";
import { redact, scrubberFor, type Redaction } from "./redact.ts";

export interface Dump {
  kube: KubeClient;
  write: (path: string, content: string) => Promise<void>;
  /** What could not be read, with the reason for each. */
  gaps: string[];
}

const LOG_LINES = 5000;

const TENANT_KINDS: Kind[] = [
  fission.Environments,
  fission.Functions,
  fission.FunctionVersions,
  fission.FunctionAliases,
  fission.Packages,
  fission.HttpTriggers,
  fission.TimeTriggers,
  fission.WatchTriggers,
  fission.QueueTriggers,
  fission.CanaryConfigs,
  fission.Propagations,
  fission.ConfigMapPropagations,
  core.ResourceQuotas,
  core.RoleBindings,
  core.Events,
];

export async function dumpControlPlane(dump: Dump, namespace: string): Promise<void> {
  const folder = await Folder.open(dump, namespace, true);
  for (const kind of [core.Deployments, core.DaemonSets, core.Services, core.Leases, core.Events] as Kind[])
    await folder.save(kind);
  await folder.save(core.ConfigMaps, [Label.ledger]);
  const pods = await folder.save(core.Pods, [`${Label.component} in (${COMPONENTS.join(",")})`]);
  await folder.saveLogs(pods, () => true);
}

/**
 * Saves a tenant's objects and its fetchers' logs. Function logs are left out, because they can contain
 * anything.
 */
export async function dumpTenant(
  dump: Dump,
  namespace: string,
  tenants: Stored<fission.FissionTenant>[],
): Promise<void> {
  const folder = await Folder.open(dump, namespace, false);
  await folder.write(fission.FissionTenants, tenants);
  for (const kind of TENANT_KINDS) await folder.save(kind);
  const workloads = [FUNCTION_SELECTOR, BUILDER_SELECTOR];
  await folder.save(core.Deployments, workloads);
  await folder.saveLogs(await folder.save(core.Pods, workloads), (name) => name === FETCHER_CONTAINER);
}

/**
 * Returns the result of `read`, or records its error and returns `undefined`. A dump must work even when the
 * cluster is partly broken.
 */
export function attempt<T>({ gaps }: Dump, what: string, read: Promise<T>): Promise<T | undefined> {
  return read.catch((error: unknown) => {
    if (!hasStatus(error, 404)) gaps.push(`${what}: ${messageOf(error)}`);
    return undefined;
  });
}

class Folder {
  readonly #dump: Dump;
  readonly #namespace: string;
  readonly #redaction: Redaction;

  private constructor(dump: Dump, namespace: string, redaction: Redaction) {
    this.#dump = dump;
    this.#namespace = namespace;
    this.#redaction = redaction;
  }

  /**
   * Starts the folder of a namespace. It reads the Secrets in order to redact their values from all other
   * files, and saves only their names, types and keys.
   */
  static async open(dump: Dump, namespace: string, showsSettings: boolean): Promise<Folder> {
    const listed = await attempt(
      dump,
      `secrets in ${namespace}`,
      dump.kube.list(core.Secrets, { namespace }),
    );
    const secrets = listed?.items ?? [];
    const outlines = secrets.map(({ metadata, type, data = {} }) => ({
      name: metadata.name,
      type,
      keys: Object.keys(data),
    }));
    if (outlines.length > 0) await dump.write(`${namespace}/secrets.yaml`, toYaml(outlines));
    return new Folder(dump, namespace, { scrub: scrubberFor(secrets), showsSettings });
  }

  async save<T extends KubeObject>(kind: Kind<T>, selectors = [""]): Promise<Stored<T>[]> {
    const [dump, namespace] = [this.#dump, this.#namespace];
    const lists = Promise.all(
      selectors.map((labelSelector) => dump.kube.list(kind, { namespace, labelSelector })),
    );
    const objects =
      (await attempt(dump, `${kind.plural} in ${namespace}`, lists))?.flatMap(({ items }) => items) ?? [];
    await this.write(kind, objects);
    return objects;
  }

  async write<T extends KubeObject>(kind: Kind<T>, objects: Stored<T>[]): Promise<void> {
    const manifests = objects.map((object) => redact(asManifest(kind, object), this.#redaction));
    if (manifests.length > 0)
      await this.#dump.write(`${this.#namespace}/${kind.plural}.yaml`, toYaml(manifests));
  }

  async saveLogs(pods: Stored<Pod>[], isWanted: (container: string) => boolean): Promise<void> {
    for (const pod of pods) {
      for (const { name, containerID, restartCount } of pod.status?.containerStatuses ?? []) {
        if (!containerID || !isWanted(name)) continue;
        await this.#saveLog(pod, name, false);
        if (restartCount > 0) await this.#saveLog(pod, name, true);
      }
    }
  }

  async #saveLog(pod: Stored<Pod>, container: string, previous: boolean): Promise<void> {
    const path = `${this.#namespace}/logs/${pod.metadata.name}.${container}${previous ? ".previous" : ""}.log`;
    const query = { container, previous, tailLines: LOG_LINES, limitBytes: 8 * MIB };
    const target = withQuery(pathOf(core.Pods, refOf(pod), "log"), query);
    const read = this.#dump.kube
      .stream({ target, signal: AbortSignal.timeout(MINUTE) })
      .then((response) => textOf(response, 16 * MIB));
    const log = await attempt(this.#dump, path, read);
    if (log) await this.#dump.write(path, `${this.#redaction.scrub(stripVTControlCharacters(log))}\n`);
  }
}
