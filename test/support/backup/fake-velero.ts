/**
 * Backs up and restores in the way that Velero does, for machines without Velero. The restore tests run with
 * either tool.
 */

import { parse } from "yaml";
import { isRecord } from "../../../src/base/data.ts";
import { hasStatus, type KubeClient } from "../../../src/kube/client.ts";
import { Namespaces } from "../../../src/kube/kinds.ts";
import {
  isDeleting,
  namespaceOf,
  type Kind,
  type KubeObject,
  type Stored,
} from "../../../src/kube/objects.ts";
import type { TestCluster } from "../cluster.ts";

/** What a restore includes, and how it changes the objects. */
export interface RestoreSelection {
  /** The kinds, as `plural.group`. Default: all kinds, in Velero's order. */
  kinds?: string[];
  /**
   * Default: all namespaces. If it is set, other cluster-scoped objects are restored only with
   * `clusterScoped`.
   */
  namespaces?: string[];
  clusterScoped?: boolean;
  mapping?: Record<string, string>;
  /** Velero's resource modifiers, in YAML. */
  modifiers?: string;
}

export interface BackupTool {
  /** Connects the tool to a cluster. Call it again for each new cluster. */
  attach(cluster: TestCluster): Promise<void>;
  backup(): Promise<void>;
  restore(selection: RestoreSelection): Promise<void>;
  stop(): Promise<void>;
}

export const NOT_BACKED_UP = ["kube-system", "kube-public", "kube-node-lease", "velero"];

/** The kinds that Velero restores first, in this order. */
const RESTORED_FIRST = (
  "customresourcedefinitions.apiextensions.k8s.io namespaces clusterroles.rbac.authorization.k8s.io " +
  "roles.rbac.authorization.k8s.io serviceaccounts clusterrolebindings.rbac.authorization.k8s.io " +
  "rolebindings.rbac.authorization.k8s.io secrets configmaps limitranges priorityclasses.scheduling.k8s.io " +
  "pods replicasets.apps endpoints services"
).split(" ");

const NEVER_RESTORED = /^(nodes|events(\..*)?|csinodes\..*|.*\.velero\.io)$/;

type Saved = Stored<
  KubeObject & { spec?: Record<string, unknown>; status?: unknown; subjects?: { namespace?: string }[] }
>;

export class FakeVelero implements BackupTool {
  readonly saved = new Map<string, { kind: Kind; items: Saved[] }>();
  #kube!: KubeClient;

  attach({ kube }: TestCluster): Promise<void> {
    this.#kube = kube;
    return Promise.resolve();
  }

  stop(): Promise<void> {
    return Promise.resolve();
  }

  /** The kinds that have objects in the backup, in Velero's order. */
  get kinds(): string[] {
    return [
      ...RESTORED_FIRST.filter((name) => this.saved.has(name)),
      ...[...this.saved.keys()].filter((name) => !RESTORED_FIRST.includes(name)).sort(),
    ];
  }

  async backup(): Promise<void> {
    for (const [name, kind] of await discover(this.#kube)) {
      const { items } = await this.#kube.list<Saved>(kind as Kind<Saved>);
      const kept = items.filter(
        (item) => !isDeleting(item) && !NOT_BACKED_UP.includes(owningNamespaceOf(name, item)),
      );
      if (kept.length > 0 && !NEVER_RESTORED.test(name)) this.saved.set(name, { kind, items: kept });
    }
  }

  async restore(selection: RestoreSelection): Promise<void> {
    const { kinds = this.kinds, namespaces, clusterScoped = !namespaces } = selection;
    for (const name of this.kinds.filter((each) => kinds.includes(each))) {
      const { kind, items } = this.saved.get(name)!;
      for (const item of items) {
        const namespaceName = owningNamespaceOf(name, item);
        if (namespaceName ? namespaces && !namespaces.includes(namespaceName) : !clusterScoped) continue;
        if (namespaceName && name !== "namespaces") await this.#ensureNamespace(namespaceName, selection);
        await this.#kube.create(kind, restored(name, item, selection)).catch((error: unknown) => {
          // An existing object is skipped. A pod is rejected while its ServiceAccount is missing, and Velero
          // reports that and continues.
          if (!hasStatus(error, 409) && !(name === "pods" && hasStatus(error, 403))) throw error;
        });
      }
    }
  }

  async #ensureNamespace(name: string, selection: RestoreSelection): Promise<void> {
    const object = restored(
      "namespaces",
      this.saved.get("namespaces")!.items.find(({ metadata }) => metadata.name === name)!,
      selection,
    );
    if (!(await this.#kube.get(Namespaces, { namespace: "", name: object.metadata!.name! })))
      await this.#kube.create<KubeObject>(Namespaces, object);
  }
}

/** Returns the object that a restore sends to the API server. */
export function restored(
  kind: string,
  item: Saved,
  { mapping = {}, modifiers }: RestoreSelection = {},
): KubeObject {
  const { status: _, ...object } = structuredClone(item);
  const { name, namespace, labels, annotations, finalizers } = object.metadata;
  if (kind === "namespaces") return { metadata: { name: mapping[name] ?? name, labels, annotations } };

  if (kind === "pods") for (const field of ["nodeName", "priority"]) delete object.spec![field];
  // Velero keeps a headless Service headless.
  if (kind === "services" && object.spec!.clusterIP !== "None")
    for (const field of ["clusterIP", "clusterIPs"]) delete object.spec![field];
  for (const subject of object.subjects ?? [])
    subject.namespace &&= mapping[subject.namespace] ?? subject.namespace;
  if (modifiers) modify(kind, object, modifiers);
  const veleroLabels = { "velero.io/backup-name": "backup", "velero.io/restore-name": "restore" };
  const metadata = {
    name,
    namespace: namespace && (mapping[namespace] ?? namespace),
    labels: { ...labels, ...veleroLabels },
    annotations,
    finalizers,
  };
  return { ...object, metadata };
}

interface ModifierRule {
  conditions: {
    groupResource: string;
    namespaces: string[];
    labelSelector?: { matchLabels: Record<string, string> };
    matches?: { path: string; value: string }[];
  };
  patches: { path: string; value: string }[];
}

/**
 * Applies Velero's resource modifiers. It supports only the part of the format that `clad tenant remap` uses.
 */
function modify(kind: string, object: Saved, modifiers: string): void {
  const at = (steps: string[]) =>
    steps.reduce<unknown>(
      (node, step) =>
        isRecord(node) || Array.isArray(node) ? (node as Record<string, unknown>)[step] : undefined,
      object,
    );
  const stepsOf = (path: string) => path.split("/").slice(1);
  for (const { conditions, patches } of (parse(modifiers) as { resourceModifierRules: ModifierRule[] })
    .resourceModifierRules) {
    const { groupResource, namespaces, labelSelector, matches = [] } = conditions;
    if (groupResource !== kind || !namespaces.includes(namespaceOf(object))) continue;
    if (
      Object.entries(labelSelector?.matchLabels ?? {}).some(
        ([key, value]) => object.metadata.labels?.[key] !== value,
      )
    )
      continue;
    if (matches.some(({ path, value }) => at(stepsOf(path)) !== JSON.parse(value))) continue;
    for (const { path, value } of patches)
      (at(stepsOf(path).slice(0, -1)) as Record<string, unknown>)[stepsOf(path).at(-1)!] = JSON.parse(value);
  }
}

function owningNamespaceOf(kind: string, item: Stored): string {
  return kind === "namespaces" ? item.metadata.name : namespaceOf(item);
}

/** Returns every kind that can be listed and created, by `plural.group`. */
async function discover(kube: KubeClient): Promise<[string, Kind][]> {
  const { groups } = await kube.json<{
    groups: { name: string; preferredVersion: { groupVersion: string } }[];
  }>({ target: "/apis" });
  const found: [string, Kind][] = [];
  for (const [group, apiVersion] of [
    ["", "v1"],
    ...groups.map(({ name, preferredVersion }) => [name, preferredVersion.groupVersion]),
  ] as [string, string][]) {
    const { resources } = await kube.json<{ resources: { name: string; kind: string; verbs: string[] }[] }>({
      target: `/${group ? "apis" : "api"}/${apiVersion}`,
    });
    for (const { name, kind, verbs } of resources) {
      if (["list", "create"].every((verb) => verbs.includes(verb)))
        found.push([group ? `${name}.${group}` : name, { apiVersion, kind, plural: name }]);
    }
  }
  return found;
}
