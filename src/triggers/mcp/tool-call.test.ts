import { expect, test } from "vitest";
import { jsonLogger } from "../../base/log.ts";
import { linkedAbortController, whenAborted } from "../../base/time.ts";
import { toolCaller } from "./tool-call.ts";

test("a tenant with 32 calls in flight has further calls rejected, and other tenants do not", async () => {
  const release = linkedAbortController();
  const caller = toolCaller(
    {
      async invoke({ target }) {
        if (target.name === "slow") await whenAborted(release.signal);
        return {
          outcome: { result: "completed", status: 200, headers: {}, body: Buffer.from("done") },
          wasStopped: false,
        };
      },
    },
    jsonLogger(() => undefined),
  );
  const call = (namespace: string, name: string) =>
    caller({ namespace, name }, {}, new AbortController().signal);
  const done = { content: [{ type: "text", text: "done" }] };

  const running = Array.from({ length: 32 }, () => call("a", "slow"));
  expect(await call("a", "quick")).toMatchObject({ isError: true });
  expect(await call("b", "quick")).toEqual(done);
  release.abort();
  expect(await Promise.all(running)).toEqual(running.map(() => done));
  expect(await call("a", "quick")).toEqual(done);
});
