/** Tells the propagator for which namespaces an administrator can accept a share, and by which labels. */

import { FissionTenants } from "../api/kinds.ts";
import type { Context } from "../component/context.ts";
import { CLUSTER_SCOPE, Informer } from "../kube/informer.ts";
import { Namespaces } from "../kube/kinds.ts";
import { clusterRef, type Kind, type Stored } from "../kube/objects.ts";
import type { Labels } from "../kube/selectors.ts";
import type { Receiver } from "./tenant-shares.ts";
import { selectableLabelsOf } from "../api/tenants.ts";

export interface Receivers {
  of(namespace: string): Receiver | undefined;
  namespaces(): string[];
  /** Whether any receiver's labels are known. */
  hasLabels: boolean;
  /** Reads the labels of a namespace's receiver from the API server. */
  readLabels(namespace: string): Promise<Labels | undefined>;
  /** Reads those of all receivers, by the receiver's name. */
  listLabels(): Promise<Map<string, Labels>>;
  onChange(listener: (namespace: string) => void): void;
}

/** The tenants, each with its workload namespaces. */
export function tenantReceivers(context: Context): Receivers {
  const { tenants } = context;
  return {
    of(namespace) {
      const name = tenants.tenantOf(namespace);
      return tenants.serves(name) ? (tenants.get(name)?.object ?? { name }) : undefined;
    },
    namespaces: () => tenants.names().flatMap((name) => tenants.namespacesOf(name)),
    hasLabels: !tenants.isStatic,
    readLabels: (namespace) =>
      readLabels(context, FissionTenants, tenants.get(tenants.tenantOf(namespace))?.object?.name),
    listLabels: () => listLabels(context, FissionTenants),
    onChange: (listener) => tenants.onChange((_, namespaces) => namespaces.forEach((each) => listener(each))),
  };
}

/** The namespaces of a propagator that is installed alone. It resolves when their labels are known. */
export async function namespaceReceivers(context: Context, names: string[]): Promise<Receivers> {
  const scope = { metadataOnly: true };
  const informer = new Informer({ ...context, kind: Namespaces, scope, transform: withLabelsOnly }).open(
    CLUSTER_SCOPE,
  );
  await informer.whenSynced();
  return {
    of(name) {
      const namespace = names.includes(name) ? informer.get(clusterRef(name)) : undefined;
      return namespace && { name, labels: namespace.metadata.labels ?? {} };
    },
    namespaces: () => names,
    hasLabels: true,
    readLabels: (name) => readLabels(context, Namespaces, name),
    listLabels: () => listLabels(context, Namespaces),
    onChange: (listener) =>
      informer.onChange(
        ({ object }) => names.includes(object.metadata.name) && listener(object.metadata.name),
      ),
  };
}

function withLabelsOnly({ metadata: { name, uid, resourceVersion, labels } }: Stored): Stored {
  return { metadata: { name, uid, resourceVersion, labels } };
}

async function readLabels(
  { kube }: Context,
  kind: Kind,
  name: string | undefined,
): Promise<Labels | undefined> {
  const object = name ? await kube.get(kind, clusterRef(name), { metadataOnly: true }) : undefined;
  return object && selectableLabelsOf(object);
}

async function listLabels({ kube }: Context, kind: Kind): Promise<Map<string, Labels>> {
  const { items } = await kube.list(kind, { metadataOnly: true }, { transform: withLabelsOnly });
  return new Map(items.map((each) => [each.metadata.name, selectableLabelsOf(each)]));
}
