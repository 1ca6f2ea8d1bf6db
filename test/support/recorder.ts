/** Helpers for the tests of triggers: a function that reports each of its requests to the test. */

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import { readLimited } from "../../src/base/streams.ts";
import type { TestCluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";

export interface Recorded<Body = unknown> {
  method: string;
  url: string;
  headers: Record<string, string>;
  body: Body;
}

/**
 * Returns the function's code, and the list of its requests. `statusFor` chooses the status of each response.
 */
export async function recorder<Body>(
  statusFor: (call: Recorded<Body>) => number | Promise<number> = () => 200,
) {
  const calls: Recorded<Body>[] = [];
  const server = createServer((request, response) => {
    void readLimited(request).then(async (text) => {
      const call = JSON.parse(text.toString()) as Recorded<Body>;
      calls.push(call);
      response.writeHead(await statusFor(call)).end();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const code = `module.exports = async ({ request: { method, url, headers, body } }) => {
    const report = { method: "POST", body: JSON.stringify({ method, url, headers, body }) };
    return { status: (await fetch("http://127.0.0.1:${(server.address() as AddressInfo).port}", report)).status, body: "" };
  };`;
  return { calls, code };
}

/** Runs `work` while the `triggers` component is scaled to zero. */
export async function withoutTriggers(cluster: TestCluster, work: () => Promise<unknown>): Promise<void> {
  await cluster.kubectl("scale -n cladding deployment/triggers --replicas 0");
  try {
    await eventually(async () => {
      if ((await cluster.pods("cladding", "svc=triggers")).length > 0)
        throw new Error("triggers has not stopped yet");
    });
    await work();
  } finally {
    await cluster.kubectl("scale -n cladding deployment/triggers --replicas 1");
  }
}
