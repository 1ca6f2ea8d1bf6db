/**
 * Tests the choice between the proxy and a port-forward. test/e2e/smoke.test.ts tests it with a real firewall
 * and a real kubelet.
 */

import { Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import type { HttpResponse } from "../../base/http-client.ts";
import { SECOND, whenAborted } from "../../base/time.ts";
import { ApiError, KubeClient } from "../../kube/client.ts";
import { accessTo } from "./service-access.ts";

const ref = { namespace: "cladding", name: "storagesvc" };
const target = { ref, object: undefined, port: 80, healthPath: "/healthz", forwarderPort: 8000 };

/**
 * Fakes a cluster without a forwarder, as a tenant's member sees it. Without `status`, the proxy never
 * responds.
 */
function proxyAnswering(status?: number) {
  const sent: string[] = [];
  const kube = new KubeClient({
    close: () => undefined,
    async send({ target, signal }): Promise<HttpResponse> {
      sent.push(target.replace(/.*\/proxy/, ""));
      if (status) return { status, headers: {}, body: Readable.from([]) };
      await whenAborted(signal!);
      throw signal!.reason;
    },
    openWebSocket(target) {
      sent.push(target.replace(/.*\/pods\//, ""));
      return Promise.reject(new ApiError(404, {}));
    },
  });
  return { kube, sent };
}

test("a proxy that works is checked once", async () => {
  const { kube, sent } = proxyAnswering(200);
  for (const path of ["/a", "/b"]) await (await accessTo(kube, target)).send({ target: path });
  expect(sent).toEqual(["/healthz", "/a", "/b"]);
});

test.each([403, 503])(
  "if the proxy answers %i and no port-forward works, the call gets that answer",
  async (status) => {
    const { kube, sent } = proxyAnswering(status);
    expect(await (await accessTo(kube, target)).send({ target: "/a" })).toMatchObject({ status });
    expect(sent).toEqual(["/healthz", "cladding-forwarder-0/portforward?ports=8000", "/a"]);
  },
);

test("behind a firewall with no forwarder, the call is not sent, and the error names the chart's value", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const { kube, sent } = proxyAnswering();
  const access = accessTo(kube, target);
  await vi.waitFor(() => expect(sent).toHaveLength(2), { timeout: 30 * SECOND });
  await vi.advanceTimersByTimeAsync(8 * SECOND);
  await expect((await access).send({ target: "/a" })).rejects.toThrow(
    /firewall.*no ready pod.*forwarder\.enabled=true/,
  );
  expect(sent).not.toContain("/a");
});
