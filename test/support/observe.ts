/** Reads an embedded cluster's metrics, and the API server's metrics and audit log. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Port } from "../../src/api/names.ts";
import { METRICS_ENTRY, METRICS_SECRET } from "../../src/auth/metrics-token.ts";
import { textOf } from "../../src/base/http-client.ts";
import { MIB } from "../../src/base/streams.ts";
import type { KubeClient } from "../../src/kube/client.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { secretValue } from "../../src/kube/objects.ts";
import type { TestCluster } from "./cluster.ts";
import { request } from "./load.ts";

/** Parses Prometheus' text format into values by series, such as `name{label="x"}`. */
function samples(exposition: string): Map<string, number> {
  const lines = exposition.split("\n").filter((line) => line && !line.startsWith("#"));
  return new Map(lines.map((line) => [line.slice(0, line.lastIndexOf(" ")), Number(line.split(" ").at(-1))]));
}

export async function metricsTokenOf(kube: KubeClient, namespace = "cladding"): Promise<string> {
  const secret = await kube.get(Secrets, { namespace, name: METRICS_SECRET });
  return secretValue(secret, METRICS_ENTRY)?.toString() ?? "";
}

/** Returns a component's metrics. It sends the metrics token, as Prometheus does. */
export async function scrape(kube: KubeClient, origin: string, controlPlane?: string): Promise<string> {
  const headers = { authorization: `Bearer ${await metricsTokenOf(kube, controlPlane)}` };
  return (await request(origin, "/metrics", { headers })).text;
}

export async function metricsOf(cluster: TestCluster, component: string): Promise<Map<string, number>> {
  const [pod] = await cluster.pods("cladding", `svc=${component}`);
  return samples(await scrape(cluster.kube, loopbackResolver({}).pod(pod!, Port.health)!));
}

/**
 * Returns the bytes that a process with `--expose-gc` uses in its heap and outside it. Compiled code is left
 * out, because it grows with use.
 */
export function heapOf(metrics: Map<string, number>): number {
  const spaces = ["new", "old", "large_object"].map(
    (space) => `nodejs_heap_space_size_used_bytes{space="${space}"}`,
  );
  return [...spaces, "nodejs_external_memory_bytes"].reduce(
    (sum, series) => sum + (metrics.get(series) ?? NaN),
    0,
  );
}

/** Returns the sum of the API server's series that match `wanted`. */
export async function apiServerCount({ kube }: TestCluster, wanted: RegExp): Promise<number> {
  const all = samples(await textOf(await kube.send({ target: "/metrics" }), 64 * MIB));
  return [...all].reduce((sum, [series, count]) => sum + (wanted.test(series) ? count : 0), 0);
}

/** Returns the number of open watches of a single namespace, from all clients. */
export function namespacedWatches(cluster: TestCluster): Promise<number> {
  return apiServerCount(cluster, /^apiserver_longrunning_requests\{.*scope="namespace".*verb="WATCH"/);
}

export interface AuditEvent {
  verb: string;
  stage: string;
  requestURI: string;
  requestReceivedTimestamp: string;
  user: { username: string };
  objectRef?: { apiGroup?: string; resource: string; namespace?: string; name?: string };
}

/** Returns the requests of Cladding's components. The cluster must have been started with `--audit`. */
export function auditLog(dir: string, since = new Date(0)): AuditEvent[] {
  // The last line may be half written.
  const lines = readFileSync(join(dir, "logs", "audit.log"), "utf8")
    .split("\n")
    .slice(0, -1);
  return lines
    .map((line) => JSON.parse(line) as AuditEvent)
    .filter(({ user }) => user.username.startsWith("system:serviceaccount:cladding:"))
    .filter(({ requestReceivedTimestamp }) => new Date(requestReceivedTimestamp) >= since);
}

/** Returns the write requests among the events, except those to Leases. */
export function writesIn(events: AuditEvent[]): string[] {
  return events
    .filter(
      ({ verb, objectRef }) => !["get", "list", "watch"].includes(verb) && objectRef?.resource !== "leases",
    )
    .map(({ verb, requestURI }) => `${verb} ${requestURI}`);
}
