/** Caches every Namespace and FissionTenant, with indexes of how they refer to each other. */

import type { Namespace } from "kubernetes-types/core/v1.js";
import { withoutGrants } from "../../api/grants.ts";
import type { Identities } from "../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import {
  describeClaim,
  activeTenantAmong,
  workloadNamespacesOf,
  routeClaimsOf,
  type TenantSpec,
} from "../../api/tenants.ts";
import type { Index } from "../../kube/cache.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";

type TenantIndex = Index<Stored<FissionTenant>>;

export class TenantInformers {
  readonly tenants: Informer<FissionTenant>;
  readonly namespaces: Informer<Namespace>;
  /** FissionTenants by `spec.namespace`. */
  readonly byNamespace: TenantIndex;
  /** FissionTenants by each workload namespace that has been provisioned for them. */
  readonly byWorkloadNamespace: TenantIndex;
  /** FissionTenants by every namespace that their spec or status names. */
  readonly byAnyNamespace: TenantIndex;
  /** FissionTenants by each host and path that their `spec.routes` claims. */
  readonly byRouteClaim: TenantIndex;
  /** Namespaces by the tenant that their `cladding.dev/tenant` label names. */
  readonly namespacesLabelledFor: Index<Stored<Namespace>>;

  readonly #identities: Identities;

  constructor({ kube, log, signal, tenants }: Pick<Context, "kube" | "log" | "signal" | "tenants">) {
    this.#identities = tenants.identities;
    const scope = { metadataOnly: true };
    this.tenants = new Informer({ kube, log, signal, kind: FissionTenants }).open(CLUSTER_SCOPE);
    this.namespaces = new Informer({ kube, log, signal, kind: Namespaces, scope, transform }).open(
      CLUSTER_SCOPE,
    );
    this.namespacesLabelledFor = this.namespaces.index(({ metadata }) =>
      [metadata.labels?.[Label.tenant] ?? []].flat(),
    );
    this.byNamespace = this.tenants.index(({ spec }) => [spec.namespace]);
    this.byWorkloadNamespace = this.tenants.index(({ status }) => status?.workloadNamespaces ?? []);
    this.byAnyNamespace = this.tenants.index(namespacesNamedBy);
    this.byRouteClaim = this.tenants.index(({ spec }) => routeClaimsOf(spec).map(describeClaim));
  }

  namespace(name: string): Stored<Namespace> | undefined {
    return this.namespaces.get(clusterRef(name));
  }

  /** Returns the tenant's spec, without the grants that were given to an earlier tenant of the same name. */
  specOf({ spec }: FissionTenant): TenantSpec {
    return withoutGrants(spec, this.#identities.of(spec.namespace).withheld);
  }

  /**
   * Returns the FissionTenant that is in effect for the namespace. Any other that names it is a duplicate.
   */
  activeTenantFor(namespace: string): Stored<FissionTenant> | undefined {
    return activeTenantAmong(this.byNamespace(namespace));
  }
}

/** Returns the tenant's own namespace, and the workload namespaces in its spec and its status. */
export function namespacesNamedBy({ spec, status }: FissionTenant): string[] {
  return [
    spec.namespace,
    ...workloadNamespacesOf(spec.namespace, spec),
    ...(status?.workloadNamespaces ?? []),
  ];
}

function transform({ metadata }: Stored<Namespace>): Stored<Namespace> {
  const seeded = metadata.annotations?.[Annotation.seeded];
  return { metadata: { ...metadata, annotations: seeded ? { [Annotation.seeded]: seeded } : undefined } };
}
