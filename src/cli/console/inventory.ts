/** Watches the names and states of the objects that the viewer may see, for the overview, the search and the list of tenants. */

import { hasContent } from "../../api/defaults.ts";
import {
  Environments,
  FissionTenants,
  Functions,
  HttpTriggers,
  Packages,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
  type FissionTenant,
  type HttpTrigger,
  type Package,
} from "../../api/kinds.ts";
import { activeTenantAmong } from "../../api/tenants.ts";
import { bareMetadata } from "../../api/transforms.ts";
import { groupBy } from "../../base/data.ts";
import { silentLogger } from "../../base/log.ts";
import type { FoundObject, ObjectKind, State } from "../../console/api-types.ts";
import { hasStatus } from "../../kube/client.ts";
import { findCondition, type HasConditions } from "../../kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { formatError } from "../framework/format-error.ts";
import { stateOfObject } from "./rows.ts";

interface Summarized extends KubeObject {
  found?: FoundObject;
}

/** In this order, a cause comes before its effects. */
const KINDS: [ObjectKind, Kind][] = [
  ["Environment", Environments],
  ["Build", Packages],
  ["Function", Functions],
  ["Route", HttpTriggers],
  ["Trigger", TimeTriggers],
  ["Trigger", QueueTriggers],
  ["Trigger", WatchTriggers],
];

export interface Contents {
  /** By name. It is absent for a member, who sees only the namespace of the connection. */
  tenants?: Map<string, Stored<FissionTenant>>;
  /** The tenants, and then their objects. */
  objects: FoundObject[];
  notes: string[];
}

/** The watches start with the first request. */
export class Inventory {
  readonly #namespace: string;
  readonly #tenants: Informer<FissionTenant>;
  readonly #informers: Informer<Summarized>[];

  constructor({ kube, namespace }: Connection, signal: AbortSignal) {
    const options = { kube, log: silentLogger, signal };
    this.#namespace = namespace;
    this.#tenants = new Informer({ ...options, kind: FissionTenants });
    this.#informers = KINDS.map(
      ([name, kind]) =>
        new Informer<Summarized>({ ...options, kind, transform: (object) => summarize(name, kind, object) }),
    );
  }

  async tenants(): Promise<Contents["tenants"]> {
    await this.#tenants.open(CLUSTER_SCOPE).whenSynced(Boolean);
    const error = this.#tenants.errorIn(CLUSTER_SCOPE);
    if (hasStatus(error, 403)) return undefined;
    if (error instanceof Error) throw error;
    const claims = groupBy(this.#tenants.all(), ({ spec }) => spec.namespace);
    const active = [...claims.keys()]
      .sort()
      .flatMap((name) => activeTenantAmong(claims.get(name) ?? []) ?? []);
    return new Map(active.map((tenant) => [tenant.spec.namespace, tenant]));
  }

  async read(): Promise<Contents> {
    const tenants = await this.tenants();
    const scope = tenants ? CLUSTER_SCOPE : this.#namespace;
    await Promise.all(this.#informers.map((informer) => informer.open(scope).whenSynced(Boolean)));
    const ofTenants = tenants
      ? [...tenants].map(([name, tenant]): FoundObject => ({
          kind: "Tenant",
          tenant: name,
          name,
          state: stateOfTenant(tenant),
        }))
      : [{ kind: "Tenant" as const, tenant: scope, name: scope }];
    const objects = this.#informers.flatMap((informer) => informer.all().flatMap(({ found }) => found ?? []));
    // A suspended tenant's objects say only that, and nothing serves those outside of tenants.
    const shown = objects.flatMap((each) => {
      const tenant = tenants?.get(each.tenant);
      if (tenants && !tenant) return [];
      return each.state?.reason === "Suspended" || tenant?.spec.suspended
        ? { ...each, state: SUSPENDED }
        : each;
    });
    const failures = this.#informers.flatMap((informer) => {
      const error = informer.errorIn(scope);
      return error ? `${informer.kind.kind}s are not shown, or are out of date. ${formatError(error)}` : [];
    });
    const limit = tenants
      ? []
      : [
          `You see only the tenant ${scope}. Cluster administrators see all tenants, with their conditions and budgets.`,
        ];
    return { tenants, objects: [...ofTenants, ...shown], notes: [...limit, ...failures] };
  }
}

const SUSPENDED: State = { status: "Unknown", reason: "Suspended", message: "" };

/** A suspension is an administrator's choice, and not a fault. */
export function stateOfTenant(tenant: FissionTenant): State {
  const { status = "Unknown", reason = "Pending", message = "" } = findCondition(tenant, "Ready") ?? {};
  if (reason === "Suspended") return { ...SUSPENDED, message };
  return { status, reason: status === "True" ? "Ready" : reason, message };
}

export function isBroken({ state }: FoundObject): boolean {
  return state?.status === "False";
}

function summarize(kind: ObjectKind, resource: Kind, object: Stored<HasConditions>): Stored<Summarized> {
  const metadata = bareMetadata(object);
  if (kind === "Build" && !hasContent((object as Stored<Package>).spec.source)) return { metadata };
  const detail =
    kind === "Trigger" ? resource.kind : kind === "Route" ? pathOf(object as Stored<HttpTrigger>) : undefined;
  const { message, ...state } = stateOfObject(object);
  // Only a problem's message is shown.
  const found = {
    kind,
    tenant: namespaceOf(object),
    name: metadata.name,
    detail,
    state: { ...state, message: state.status === "False" ? message : "" },
  };
  return { metadata, found };
}

function pathOf({ spec: { host = "", prefix, relativeurl = "" } }: HttpTrigger): string {
  return host + (prefix ? `${prefix}*` : relativeurl);
}
