/** Backs up and restores as Velero does, for machines that do not have it. test/integration/restore runs on either. */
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

export interface Selection {
  /** As `plural.group`. Without it, all, in Velero's order. */
  kinds?: string[];
  /** Without it, all. With it, nothing cluster-scoped but these namespaces themselves, unless `clusterScoped`. */
  namespaces?: string[];
  clusterScoped?: boolean;
  mapping?: Record<string, string>;
  /** Velero's resource modifiers, in YAML. */
  modifiers?: string;
}

export interface BackupTool {
  /** Call it again with each new cluster. */
  attach(cluster: TestCluster): Promise<void>;
  backup(): Promise<void>;
  restore(selection: Selection): Promise<void>;
  stop(): Promise<void>;
}

export const NOT_BACKED_UP = ["kube-system", "kube-public", "kube-node-lease", "velero"];

const FIRST = (
  "customresourcedefinitions.apiextensions.k8s.io namespaces clusterroles.rbac.authorization.k8s.io " +
  "roles.rbac.authorization.k8s.io serviceaccounts clusterrolebindings.rbac.authorization.k8s.io " +
  "rolebindings.rbac.authorization.k8s.io secrets configmaps limitranges priorityclasses.scheduling.k8s.io " +
  "pods replicasets.apps endpoints services"
).split(" ");

const NEVER_RESTORED = /^(nodes|events(\..*)?|csinodes\..*|.*\.velero\.io)$/;

type Saved = Stored<
  KubeObject & { spec?: Record<string, unknown>; status?: unknown; subjects?: { namespace?: string }[] }
>;

export class StandIn implements BackupTool {
  readonly saved = new Map<string, { kind: Kind; items: Saved[] }>();
  #kube!: KubeClient;

  attach({ kube }: TestCluster): Promise<void> {
    this.#kube = kube;
    return Promise.resolve();
  }

  stop(): Promise<void> {
    return Promise.resolve();
  }

  /** Those that have objects, in Velero's order. */
  get kinds(): string[] {
    return [
      ...FIRST.filter((name) => this.saved.has(name)),
      ...[...this.saved.keys()].filter((name) => !FIRST.includes(name)).sort(),
    ];
  }

  async backup(): Promise<void> {
    for (const [name, kind] of await discover(this.#kube)) {
      const { items } = await this.#kube.list<Saved>(kind as Kind<Saved>);
      const kept = items.filter(
        (item) => !isDeleting(item) && !NOT_BACKED_UP.includes(toTenantRef(name, item)),
      );
      if (kept.length > 0 && !NEVER_RESTORED.test(name)) this.saved.set(name, { kind, items: kept });
    }
  }

  async restore(selection: Selection): Promise<void> {
    const { kinds = this.kinds, namespaces, clusterScoped = !namespaces } = selection;
    for (const name of this.kinds.filter((each) => kinds.includes(each))) {
      const { kind, items } = this.saved.get(name)!;
      for (const item of items) {
        const home = toTenantRef(name, item);
        if (home ? namespaces && !namespaces.includes(home) : !clusterScoped) continue;
        if (home && name !== "namespaces") await this.#ensureNamespace(home, selection);
        await this.#kube.create(kind, restored(name, item, selection)).catch((error: unknown) => {
          // What exists is left alone. A pod is refused while its account is missing, which Velero reports and passes over.
          if (!hasStatus(error, 409) && !(name === "pods" && hasStatus(error, 403))) throw error;
        });
      }
    }
  }

  async #ensureNamespace(name: string, selection: Selection): Promise<void> {
    const object = restored(
      "namespaces",
      this.saved.get("namespaces")!.items.find(({ metadata }) => metadata.name === name)!,
      selection,
    );
    if (!(await this.#kube.get(Namespaces, { namespace: "", name: object.metadata!.name! })))
      await this.#kube.create<KubeObject>(Namespaces, object);
  }
}

/** The object that a restore sends to the API server. */
export function restored(kind: string, item: Saved, { mapping = {}, modifiers }: Selection = {}): KubeObject {
  const { status: _, ...object } = structuredClone(item);
  const { name, namespace, labels, annotations, finalizers } = object.metadata;
  if (kind === "namespaces") return { metadata: { name: mapping[name] ?? name, labels, annotations } };

  if (kind === "pods") for (const field of ["nodeName", "priority"]) delete object.spec![field];
  if (kind === "services") for (const field of ["clusterIP", "clusterIPs"]) delete object.spec![field];
  for (const subject of object.subjects ?? [])
    subject.namespace &&= mapping[subject.namespace] ?? subject.namespace;
  if (modifiers) modify(kind, object, modifiers);
  const marks = { "velero.io/backup-name": "backup", "velero.io/restore-name": "restore" };
  const metadata = {
    name,
    namespace: namespace && (mapping[namespace] ?? namespace),
    labels: { ...labels, ...marks },
    annotations,
    finalizers,
  };
  return { ...object, metadata };
}

interface Rule {
  conditions: {
    groupResource: string;
    namespaces: string[];
    labelSelector?: { matchLabels: Record<string, string> };
    matches?: { path: string; value: string }[];
  };
  patches: { path: string; value: string }[];
}

/** The part of the format that `clad tenant remap` uses. */
function modify(kind: string, object: Saved, modifiers: string): void {
  const at = (steps: string[]) =>
    steps.reduce<unknown>(
      (node, step) =>
        isRecord(node) || Array.isArray(node) ? (node as Record<string, unknown>)[step] : undefined,
      object,
    );
  const stepsOf = (path: string) => path.split("/").slice(1);
  for (const { conditions, patches } of (parse(modifiers) as { resourceModifierRules: Rule[] })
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

function toTenantRef(kind: string, item: Stored): string {
  return kind === "namespaces" ? item.metadata.name : namespaceOf(item);
}

/** Every kind that can be listed and created, by `plural.group`. */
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
