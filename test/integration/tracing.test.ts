/** Follows one request through the traces and logs of the router, the executor and the fetcher. */

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { functionReturning } from "../support/cluster.ts";
import { startCollector } from "../support/collector.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";

const namespace = "traced";
const TRACED = ["router", "executor"];
const PARENT = "00f067aa0ba902b7";
const ECHO = "module.exports = async ({ request }) => ({ status: 200, body: request.headers.traceparent });";
const collector = await startCollector();

async function call(path: string, flags = "01") {
  const traceId = randomBytes(16).toString("hex");
  const answer = await cluster.call(path, { headers: { traceparent: `00-${traceId}-${PARENT}-${flags}` } });
  return { ...answer, traceId, requestId: answer.headers["x-fission-request-id"] };
}

const spansOf = (traceId: string) => collector.spans.filter((span) => span.traceId === traceId);

function tree(traceId: string, parent = PARENT, indent = ""): string[] {
  return spansOf(traceId)
    .filter((span) => span.parent === parent)
    .sort((a, b) => a.name.localeCompare(b.name))
    .flatMap(({ id, service, name, failed }) => [
      `${indent}${service}: ${name}${failed ? ", failed" : ""}`,
      ...tree(traceId, id, `${indent}  `),
    ]);
}

const entriesIn = (log: string) => (log.match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line) as object);
const logOf = (name: string) => entriesIn(readFileSync(join(summary.dir, "logs", `${name}.log`), "utf8"));

beforeAll(async () => {
  await cluster.restart(TRACED, {
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.endpoint,
    OTEL_EXPORTER_OTLP_INSECURE: "true",
    OTEL_EXPORTER_OTLP_HEADERS: "api-key=hush",
    OTEL_TRACES_SAMPLER_ARG: "1",
  });
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});
afterAll(async () => {
  await cluster.dropTenant(namespace);
  await cluster.restart(TRACED, { OTEL_EXPORTER_OTLP_ENDPOINT: "" });
});

test("a cold start is one trace from the caller to the fetcher, and its logs name tenant and request", async () => {
  const path = await cluster.deploy(namespace, "echo", ECHO);
  const { text, traceId, requestId } = await call(`${path}?key=hush`);
  await eventually(() =>
    expect(tree(traceId)).toEqual([
      "cladding-router: GET /traced/echo",
      "  cladding-executor: start a pod",
      "    cladding-executor: order the fetcher",
      "      cladding-fetcher: fetch",
      "      cladding-fetcher: load",
      "  cladding-router: wait for a pod",
    ]),
  );
  const root = spansOf(traceId).find(({ parent }) => parent === PARENT)!;
  expect(text).toBe(`00-${traceId}-${root.id}-01`);
  expect(root.attributes).toMatchObject({
    "cladding.tenant": namespace,
    "cladding.request_id": requestId,
    "http.response.status_code": 200,
  });

  const [pod] = await cluster.recordedPods(namespace, "echo");
  const fetcherLog = await cluster.kubectl(`logs -n ${namespace} ${pod!.metadata.name} -c fetcher`);
  const ids = expect.objectContaining({ tenant: namespace, requestId, traceId });
  expect(logOf("executor")).toContainEqual(ids);
  expect(entriesIn(fetcherLog)).toContainEqual(ids);
  expect(collector.heads[0]).toMatchObject({ "api-key": "hush" });
  expect(JSON.stringify([collector.spans, pod])).not.toContain("hush");
});

test("a client's sampling decision is followed, and a request without a trace starts one", async () => {
  const declined = await call("/traced/echo", "00");
  expect(declined.text).toMatch(new RegExp(`^00-${declined.traceId}-\\w{16}-00$`));
  const [, traceId = ""] = (await cluster.call("/traced/echo")).text.split("-");
  await eventually(() => expect(spansOf(traceId)).toMatchObject([{ parent: undefined }]));
  expect(spansOf(declined.traceId)).toEqual([]);
});

test("a start that fails is marked and logged by its reason, without the tenant's text", async () => {
  const path = await cluster.deploy(namespace, "broken", 'throw new Error("hush");', {
    spec: { onceOnly: true },
  });
  const { traceId, requestId } = await call(path);
  await eventually(() =>
    expect(tree(traceId)).toEqual(
      expect.arrayContaining([
        "cladding-router: GET /traced/broken, failed",
        "  cladding-executor: start a pod, failed",
      ]),
    ),
  );
  const logged = (reason: string) =>
    expect.objectContaining({ tenant: namespace, requestId, reason }) as object;
  expect(logOf("router")).toContainEqual(logged("specialization_failed"));
  expect(logOf("executor")).toContainEqual(logged("LoadFailed"));
  expect(JSON.stringify([collector.spans, TRACED.map(logOf)])).not.toContain("hush");
});

test("without the collector, requests still succeed and the log says that spans are lost", async () => {
  collector.close();
  const path = await cluster.deploy(namespace, "alone", functionReturning("ok"));
  expect(await call(path)).toMatchObject({ text: "ok" });
  const lost = expect.objectContaining({ message: expect.stringContaining("spans were lost") });
  await eventually(() => expect(logOf("router")).toContainEqual(lost));
});
