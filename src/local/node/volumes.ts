/** Implements pod volumes as folders on the embedded node. */

import { mkdir, mkdtemp, readdir, rename, rm, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type {
  Container,
  KeyToPath,
  ServiceAccountTokenProjection,
  Volume,
  VolumeProjection,
} from "kubernetes-types/core/v1.js";
import { SECOND } from "../../base/time.ts";
import { pathOf } from "../../kube/client.ts";
import { ServiceAccounts } from "../../kube/kinds.ts";
import { namespaceOf } from "../../kube/objects.ts";
import { Waiting } from "./context.ts";
import { fieldOf, readEntries, type Entries, type PodScope } from "./env.ts";
import type { Mount } from "./sandbox.ts";

const CURRENT = "..data";

/** The volumes of one pod. */
export class Volumes {
  readonly #scope: PodScope;
  readonly #dir: string;
  readonly #written = new Map<string, Entries>();
  readonly #tokens = new Map<ServiceAccountTokenProjection, { token: string; renewAt: number }>();

  constructor(scope: PodScope, dir: string) {
    this.#scope = scope;
    this.#dir = dir;
  }

  /** Creates the folders or updates their files. The files of a volume change atomically. */
  async sync(): Promise<void> {
    const syncs = (this.#scope.pod.spec?.volumes ?? []).map((volume) => this.#syncOne(volume));
    // Wait for every write before throwing, because the caller may remove the pod's folder next.
    await Promise.allSettled(syncs);
    await Promise.all(syncs);
  }

  mountsOf({ volumeMounts = [] }: Container): Mount[] {
    return volumeMounts.flatMap(({ name, mountPath, subPath = "" }) => {
      const volume = this.#scope.pod.spec?.volumes?.find((each) => each.name === name);
      return volume ? { source: join(this.#folderOf(volume), subPath), target: join("/", mountPath) } : [];
    });
  }

  /** Creates and returns the folder that acts as a container's `/`, with a symlink for each mount. */
  async rootFor(container: Container): Promise<string> {
    const root = join(this.#dir, "roots", container.name);
    await rm(root, { recursive: true, force: true });
    await mkdir(root, { recursive: true });
    for (const { source, target } of this.mountsOf(container)) {
      await mkdir(dirname(join(root, target)), { recursive: true });
      await symlink(source, join(root, target));
    }
    return root;
  }

  #folderOf({ name, hostPath }: Volume): string {
    return hostPath?.path ?? join(this.#dir, "volumes", name);
  }

  async #syncOne(volume: Volume): Promise<void> {
    const folder = this.#folderOf(volume);
    const parts = await Promise.all(projectionsOf(volume).map((projection) => this.#project(projection)));
    const files = new Map(parts.flatMap((entries) => [...entries]));
    const before = this.#written.get(volume.name) ?? new Map<string, Buffer>();

    await mkdir(folder, { recursive: true });
    const isSame = ([path, content]: [string, Buffer]) => before.get(path)?.equals(content);
    if (files.size !== before.size || ![...files].every(isSame)) await replaceFiles(folder, files);
    this.#written.set(volume.name, files);
  }

  async #project({
    secret,
    configMap,
    downwardAPI,
    serviceAccountToken,
  }: VolumeProjection): Promise<Entries> {
    if (secret) return chosen(await readEntries(this.#scope, "secret", secret), secret.items);
    if (configMap) return chosen(await readEntries(this.#scope, "configmap", configMap), configMap.items);
    if (serviceAccountToken)
      return new Map([[serviceAccountToken.path, Buffer.from(await this.#token(serviceAccountToken))]]);
    const fields = downwardAPI?.items ?? [];
    return new Map(
      fields.map(({ path, fieldRef }) => [
        path,
        Buffer.from(fieldOf(this.#scope.pod, fieldRef?.fieldPath ?? "")),
      ]),
    );
  }

  /**
   * Returns a ServiceAccount token that is bound to the pod. The token is renewed halfway through its
   * lifetime.
   */
  async #token(projection: ServiceAccountTokenProjection): Promise<string> {
    const known = this.#tokens.get(projection);
    if (known && Date.now() < known.renewAt) return known.token;

    const { kube, pod, signal } = this.#scope;
    const { audience, expirationSeconds = 3600 } = projection;
    const boundObjectRef = {
      apiVersion: "v1",
      kind: "Pod",
      name: pod.metadata?.name,
      uid: pod.metadata?.uid,
    };
    const { status } = await kube.json<{ status: { token: string } }>({
      method: "POST",
      target: pathOf(
        ServiceAccounts,
        { namespace: namespaceOf(pod), name: pod.spec?.serviceAccountName ?? "default" },
        "token",
      ),
      headers: { "content-type": "application/json" },
      body: JSON.stringify({
        spec: { audiences: audience ? [audience] : [], expirationSeconds, boundObjectRef },
      }),
      signal,
    });
    this.#tokens.set(projection, {
      token: status.token,
      renewAt: Date.now() + (expirationSeconds * SECOND) / 2,
    });
    return status.token;
  }
}

/**
 * Replaces a volume's files atomically, as the kubelet does. Each name is a symlink through `..data`, and
 * `..data` is switched to the folder of the new version.
 */
async function replaceFiles(folder: string, files: Entries): Promise<void> {
  const version = await mkdtemp(join(folder, "..version-"));
  for (const [path, content] of files) {
    await mkdir(dirname(join(version, path)), { recursive: true });
    await writeFile(join(version, path), content);
  }
  await symlink(basename(version), `${version}.link`);
  await rename(`${version}.link`, join(folder, CURRENT));

  const present = await readdir(folder);
  const names = new Set([...files.keys()].map((path) => path.split("/")[0] ?? ""));
  for (const name of present)
    if (![CURRENT, basename(version), ...names].includes(name))
      await rm(join(folder, name), { recursive: true });
  for (const name of names)
    if (!present.includes(name)) await symlink(join(CURRENT, name), join(folder, name));
}

function projectionsOf({
  name,
  secret,
  configMap,
  downwardAPI,
  projected,
  emptyDir,
  hostPath,
}: Volume): VolumeProjection[] {
  if (secret) return [{ secret: { ...secret, name: secret.secretName } }];
  if (configMap ?? downwardAPI) return [{ configMap, downwardAPI }];
  if (projected ?? emptyDir ?? hostPath) return projected?.sources ?? [];
  throw new Waiting(
    "CreateContainerConfigError",
    `The embedded cluster cannot mount volume ${name}. Use an emptyDir.`,
  );
}

function chosen(entries: Entries, items: KeyToPath[] | undefined): Entries {
  if (!items) return entries;
  return new Map(
    items.flatMap(({ key, path }): [string, Buffer][] => {
      const content = entries.get(key);
      return content ? [[path, content]] : [];
    }),
  );
}
