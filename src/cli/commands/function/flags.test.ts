import { expect, onTestFinished, test, vi } from "vitest";
import type { Fn } from "../../../api/kinds.ts";
import { applySettings, type Settings } from "./flags.ts";

test.each<[Partial<Settings>, object, string]>([
  [{ streamingmaxduration: 5 }, {}, "only with --streaming"],
  [
    { streaming: true, streamingmaxduration: 5, streamingidletimeout: 9 },
    { streaming: { maxDurationSeconds: 5 } },
    "ends a stream before",
  ],
  [{ "expose-as-mcp": true }, { tool: {} }, "Without a --tool-description"],
  [{ executortype: "newdeploy", targetcpu: 0 }, {}, ""],
  [
    { executortype: "newdeploy", targetcpu: 150 },
    {
      InvokeStrategy: {
        ExecutionStrategy: { hpaMetrics: [{ resource: { target: { averageUtilization: 150 } } }] },
      },
    },
    "",
  ],
])("%j is accepted, with at most a warning", (flags, spec, warning) => {
  const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => stderr.mockRestore());
  const fn: Fn = { metadata: { name: "cart" }, spec: { environment: {}, package: {} } };
  applySettings(fn, { name: "cart", ...flags });
  expect(fn.spec).toMatchObject(spec);
  expect(stderr.mock.calls.join()).toContain(warning);
});
