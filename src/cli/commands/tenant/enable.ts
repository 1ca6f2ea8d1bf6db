/** The `clad tenant enable` command, which creates a tenant or changes its settings. */

import { InvalidArgumentError } from "commander";
import type { Identity } from "../../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../../api/kinds.ts";
import { selectableLabelsOf, type Allowed, type TenantSpec } from "../../../api/tenants.ts";
import { containsFields } from "../../../base/data.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { currentCondition, findCondition } from "../../../kube/conditions.ts";
import { Namespaces } from "../../../kube/kinds.ts";
import { clusterRef, refOf, type Stored } from "../../../kube/objects.ts";
import { parseQuantity } from "../../../kube/quantity.ts";
import { action, pair, integer, list, text, toggle, type Flag, type Values } from "../../framework/flags.ts";
import { chosenAmong, IDENTITY, tenantsIn, withIdentities } from "./identities.ts";
import { assignGiven, NO_WAIT } from "../../resources/common-flags.ts";
import { checkedName, type Connection } from "../../framework/context.ts";
import { connectToTenant } from "../../resources/tenants.ts";
import { waitForTenant, saveTenant } from "./save.ts";
import { warnOnce, print } from "../../output/terminal.ts";

const size = (help: string): Flag<string> => ({
  ...text(help),
  placeholder: "<size>",
  parse(value) {
    if (!(parseQuantity(value) >= 0) || value.endsWith("m"))
      throw new InvalidArgumentError("Give a size such as 500Mi or 10Gi.");
    return value;
  },
});

const period = (help: string): Flag<string> => ({
  ...text(help),
  placeholder: "<duration>",
  parse(value) {
    if (!/^(0|\d{1,5}[smhd])$/.test(value))
      throw new InvalidArgumentError("Give a duration such as 12h or 30d.");
    return value;
  },
});

const FLAGS = {
  labels: list(pair("=", "a label of the FissionTenant, by which a share can select it")),
  "function-namespace": text('the namespace for the function pods; "" means the tenant\'s own'),
  "builder-namespace": text('the namespace for the builder pods; "" means the tenant\'s own'),
  "function-pods": integer("budget: the maximum number of function pods (0 in any budget means no limit)"),
  "concurrent-requests": integer("budget: the maximum number of concurrent requests on each router"),
  "requests-per-second": integer("budget: the maximum number of requests per second on each router"),
  "concurrent-builds": integer("budget: the maximum number of concurrent builds"),
  "archive-bytes": size("budget: the maximum total size of the tenant's archives, such as 10Gi"),
  objects: integer("budget: the maximum number of fission.io objects"),
  "object-bytes": size("budget: the maximum total size of the tenant's fission.io objects, such as 256Mi"),
  "queued-calls": integer("budget: the maximum number of async calls that wait or run"),
  "store-bytes": size(
    "budget: the maximum total size of the tenant's async calls, results and stored logs, such as 1Gi",
  ),
  "keep-logs": period("how long the logs of pods are kept, such as 30d; 0 stores none"),
  "keep-results": period("how long the results of async calls are kept"),
  "keep-dead-letters": period("how long dead letters are kept"),
  "allow-catch-all-routes": toggle("allow routes without a host whose first path segment is not literal"),
  "allow-metadata-service": toggle("allow the tenant's pods to reach the cloud metadata service"),
  "allow-exposed-hosts": list(
    text("hosts that the tenant may expose without owning them; replaces the current list"),
  ),
  "allow-kafka-topics": list(
    text(
      "additional topics that the tenant may use with the platform's Kafka credentials; replaces the current list",
    ),
  ),
  "allow-brokers": list(
    text(
      "message brokers in other namespaces that the tenant may use, as HOST:PORT or a CIDR; replaces the current list",
    ),
  ),
  own: list(
    text(
      'a host, /prefix or host/prefix to reserve for this tenant\'s routes; replaces the current list, and "" empties it',
    ),
  ),
  reclaim: toggle(
    "give this tenant the archives, keys, Secret shares and grants of an earlier namespace with the same name",
  ),
  ...IDENTITY,
  ...NO_WAIT,
};

export const enable = action({
  names: ["enable"],
  summary: "make a namespace a tenant, or change a tenant's settings, and wait until it is ready",
  flags: FLAGS,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const { kube, namespace } = connection;
    const spec = specFrom(namespace, flags);
    if (flags.identity !== undefined && !flags.reclaim)
      throw new UserError("--identity can be used only with --reclaim.");
    const former = flags.reclaim ? await toReclaim(connection, flags.identity) : undefined;
    const tenant = await saveTenant(
      connection,
      spec,
      print,
      flags.labels && Object.fromEntries(flags.labels),
    );
    if (former) await reclaim(connection, former);
    if (flags.nowait) return print(`Tenant "${namespace}" enabled`);
    if (tenant.spec.suspended) return print(`Tenant "${namespace}" is saved, and stays suspended`);
    const current = () => kube.get(FissionTenants, refOf(tenant));
    const identified = async () => findCondition(await current(), "Identified");
    if (former) await poll(async () => (await identified())?.reason === "Reclaimed", { timeoutMs: MINUTE });
    const latest = await waitForTenant(connection, tenant).then(current, async (error: unknown) => {
      const found = await current();
      if (found?.spec.suspended) return found;
      throw error;
    });
    const restored = restoredIn(latest ?? tenant, tenant);
    if (restored.length > 0) print(`Restored from before it was disabled: ${restored.join(", ")}`);
    print(`Tenant "${namespace}" is ${latest?.spec.suspended ? "saved, and stays suspended" : "ready"}`);
    warnAboutConditions(latest);
  },
});

/**
 * Returns the former tenant to reclaim. It returns `undefined` if the namespace has already reclaimed one, so
 * that running the command again does not reclaim another.
 */
function toReclaim(connection: Connection, given: string | undefined): Promise<string | undefined> {
  const { namespace } = connection;
  return withIdentities(connection, async (identities) => {
    const identity = identities.of(namespace);
    const here = await tenantsIn(connection, identity);
    const hasReclaimed = here
      .flatMap((each) => identity.keysOf(each))
      .some((key) => identity.record[key]?.reclaimed);
    const isNamed = given && identity.keys.includes(given) && here.includes(identity.tenantOf(given) ?? "");
    if (given === undefined ? hasReclaimed : isNamed) return undefined;
    const former = identity.tenants.filter((tenant) => !here.includes(tenant));
    if (former.length > 0) return chosenAmong(former, identity, given);
    throw new UserError(`${namespace} has no former tenant whose data is kept. Leave --reclaim out.`);
  });
}

async function reclaim(connection: Connection, former: string): Promise<void> {
  const { kube, namespace } = connection;
  const { uid = "" } = (await kube.get(Namespaces, clusterRef(namespace)))?.metadata ?? {};
  const join = (identity: Identity) => {
    if (identity.isPurged(former)) throw new UserError("That tenant has been purged in the meantime.");
    const joined = identity.withNamespace(uid, [former]);
    return joined.with((_, key) => key === joined.latest && { reclaimed: true });
  };
  await withIdentities(connection, (identities, signal) => identities.change(namespace, join, signal));
}

/** Returns the fields that are not `undefined`, or `undefined` if there are none. */
function givenFields<T extends object>(fields: T): T | undefined {
  const given = assignGiven({} as T, fields);
  return Object.keys(given).length > 0 ? given : undefined;
}

function specFrom(namespace: string, flags: Values<typeof FLAGS>): TenantSpec {
  const checkedNamespace = (name: string | undefined) => name && checkedName(name, "namespace");
  const budget = givenFields<NonNullable<TenantSpec["budget"]>>({
    functionPods: flags["function-pods"],
    concurrentRequests: flags["concurrent-requests"],
    requestsPerSecond: flags["requests-per-second"],
    concurrentBuilds: flags["concurrent-builds"],
    archiveBytes: flags["archive-bytes"],
    objects: flags.objects,
    objectBytes: flags["object-bytes"],
    queuedCalls: flags["queued-calls"],
    storeBytes: flags["store-bytes"],
  });
  const retention = givenFields({
    logs: flags["keep-logs"],
    results: flags["keep-results"],
    deadLetters: flags["keep-dead-letters"],
  });
  const allow = givenFields<Allowed>({
    catchAllRoutes: flags["allow-catch-all-routes"],
    metadataService: flags["allow-metadata-service"],
    exposedHosts: flags["allow-exposed-hosts"],
    kafkaTopics: flags["allow-kafka-topics"],
    brokers: flags["allow-brokers"],
  });
  return assignGiven<TenantSpec>(
    { namespace },
    {
      functionNamespace: checkedNamespace(flags["function-namespace"]),
      builderNamespace: checkedNamespace(flags["builder-namespace"]),
      budget,
      retention,
      allow,
      routes: flags.own?.map((claim) => {
        const [, host, pathPrefix] = /^([^/]+)?(\/.*)?$/s.exec(claim) ?? [];
        return { host: host?.toLowerCase(), pathPrefix };
      }),
    },
  );
}

/** Returns the fields that the tenant controller added to the saved FissionTenant. */
function restoredIn(latest: FissionTenant, saved: FissionTenant): string[] {
  const fieldsOf = ({ spec, metadata }: FissionTenant): Record<string, unknown> => {
    return { ...spec, labels: selectableLabelsOf({ metadata }), annotations: metadata?.annotations };
  };
  const before = fieldsOf(saved);
  return Object.entries(fieldsOf(latest)).flatMap(([field, value]) =>
    containsFields(before[field], value) ? [] : field,
  );
}

/** Prints the conditions that need attention even though the tenant is ready. */
function warnAboutConditions(tenant: Stored<FissionTenant> | undefined): void {
  const identified = currentCondition(tenant, "Identified");
  if (identified && identified.reason !== "IdRecorded") warnOnce(identified.message);
  const routes = currentCondition(tenant, "RoutesOwned");
  if (routes?.status === "False") warnOnce(routes.message);
  const listed = currentCondition(tenant, "Listed");
  if (listed?.reason === "SpecNotApplied") warnOnce(listed.message);
}
