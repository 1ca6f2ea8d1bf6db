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
import { ContainerWaitingError } from "./context.ts";
import { fieldOf, readEntries, type Entries, type PodScope } from "./env.ts";
import type { Mount } from "./sandbox.ts";

const DATA_LINK = "..data";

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

  /** Returns the mounts with each one before those inside it, which it would otherwise hide. */
  mountsOf({ volumeMounts = [] }: Container): Mount[] {
    const mounts = volumeMounts.flatMap(({ name, mountPath, subPath = "" }) => {
      const volume = this.#scope.pod.spec?.volumes?.find((each) => each.name === name);
      return volume ? { source: join(this.#folderOf(volume), subPath), target: join("/", mountPath) } : [];
    });
    return mounts.sort((a, b) => a.target.length - b.target.length);
  }

  /** Creates and returns the folder that acts as a container's `/`, with a symlink for each mount. */
  async createRoot(container: Container, isSandboxed = false): Promise<string> {
    const root = join(this.#dir, "roots", container.name);
    await rm(root, { recursive: true, force: true });
    await mkdir(root, { recursive: true });
    const mounts = this.mountsOf(container);
    for (const { source, target } of mounts) {
      if (mounts.some((outer) => target.startsWith(`${outer.target}/`))) {
        // This symlink lies in the outer volume. Bubblewrap cannot mount over it, and it outlasts a restart.
        if (isSandboxed) continue;
        await rm(join(root, target), { force: true });
      }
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

  async #project(projection: VolumeProjection): Promise<Entries> {
    const { secret, configMap, downwardAPI, serviceAccountToken } = projection;
    if (secret) return selectItems(await readEntries(this.#scope, "secret", secret), secret.items);
    if (configMap)
      return selectItems(await readEntries(this.#scope, "configmap", configMap), configMap.items);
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
    const cached = this.#tokens.get(projection);
    if (cached && Date.now() < cached.renewAt) return cached.token;

    const { kube, pod, signal } = this.#scope;
    const { audience, expirationSeconds = 3600 } = projection;
    const boundObjectRef = {
      apiVersion: "v1",
      kind: "Pod",
      name: pod.metadata?.name,
      uid: pod.metadata?.uid,
    };
    const account = { namespace: namespaceOf(pod), name: pod.spec?.serviceAccountName ?? "default" };
    const spec = { audiences: audience ? [audience] : [], expirationSeconds, boundObjectRef };
    const { status } = await kube.json<{ status: { token: string } }>({
      method: "POST",
      target: pathOf(ServiceAccounts, account, "token"),
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ spec }),
      signal,
    });
    const renewAt = Date.now() + (expirationSeconds * SECOND) / 2;
    this.#tokens.set(projection, { token: status.token, renewAt });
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
  await rename(`${version}.link`, join(folder, DATA_LINK));

  const present = await readdir(folder);
  const names = new Set([...files.keys()].map((path) => path.split("/")[0] ?? ""));
  for (const name of present)
    if (![DATA_LINK, basename(version), ...names].includes(name))
      await rm(join(folder, name), { recursive: true });
  for (const name of names)
    if (!present.includes(name)) await symlink(join(DATA_LINK, name), join(folder, name));
}

function projectionsOf(volume: Volume): VolumeProjection[] {
  const { name, secret, configMap, downwardAPI, projected, emptyDir, hostPath } = volume;
  if (secret) return [{ secret: { ...secret, name: secret.secretName } }];
  if (configMap ?? downwardAPI) return [{ configMap, downwardAPI }];
  if (projected ?? emptyDir ?? hostPath) return projected?.sources ?? [];
  throw new ContainerWaitingError(
    "CreateContainerConfigError",
    `The embedded cluster cannot mount volume ${name}. Use an emptyDir.`,
  );
}

function selectItems(entries: Entries, items: KeyToPath[] | undefined): Entries {
  if (!items) return entries;
  return new Map(
    items.flatMap(({ key, path }): [string, Buffer][] => {
      const content = entries.get(key);
      return content ? [[path, content]] : [];
    }),
  );
}
