import type { Container } from "kubernetes-types/core/v1.js";
import type { Fn } from "../../src/api/kinds.ts";

type Strategy = NonNullable<NonNullable<Fn["spec"]["InvokeStrategy"]>["ExecutionStrategy"]>;

export const runBy = (ExecutorType: Strategy["ExecutorType"], more: Strategy = {}) => ({
  InvokeStrategy: { ExecutionStrategy: { ExecutorType, MinScale: 1, MaxScale: 1, ...more } },
});

/** A server that answers with `$WORD` and its path after `?ms=`, and drops its requests on SIGTERM. */
export function wordServer(image: string, more: Partial<Container> = {}): Fn["spec"]["podspec"] {
  const script = `process.on("SIGTERM", () => process.exit());
    require("http").createServer((request, response) => {
      const { pathname, searchParams } = new URL(request.url, "http://any");
      setTimeout(() => response.end(process.env.WORD + " " + pathname), Number(searchParams.get("ms")));
    }).listen(process.env.PORT ?? 3000, process.env.RUNTIME_HOST);`;
  return {
    containers: [
      { name: "web", image, command: ["node", "-e", script], ports: [{ containerPort: 3000 }], ...more },
    ],
  };
}
