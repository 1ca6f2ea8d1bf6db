import { afterEach, expect, test, vi } from "vitest";
import { silentLogger } from "./log.ts";
import { otlpTracer } from "./otlp.ts";

afterEach(() => void vi.unstubAllEnvs());

test("a header that gRPC cannot carry is refused without being quoted", () => {
  vi.stubEnv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=hüsh");
  const start = () => otlpTracer("router", { ratio: 1, followsParent: true }, silentLogger);
  expect(start).toThrow("headers in ASCII");
  expect(start).not.toThrow("hüsh");
});
