/** Sets up OpenTelemetry tracing for a component, from the standard OTEL_ variables. */

import { UserError } from "../base/errors.ts";
import type { Sampling } from "../base/otlp.ts";
import type { Context, RunningComponent } from "./context.ts";
import { choiceSetting, textSetting } from "./env.ts";

/** Wraps a component's start function, and adds a tracer to its context if a collector is configured. */
export function withTracing<C extends Context>(
  component: string,
  start: (context: C) => Promise<RunningComponent>,
) {
  return async (context: C): Promise<RunningComponent> => {
    if (!textSetting("OTEL_EXPORTER_OTLP_ENDPOINT", "")) return start(context);
    const { otlpTracer } = await import("../base/otlp.ts");
    const tracer = otlpTracer(component, sampling(), context.log);
    const running = await start({ ...context, tracer });
    const stop = async () => {
      await running.stop?.();
      await tracer.close();
    };
    return { ...running, stop };
  };
}

function sampling(): Sampling {
  const sampler = choiceSetting("OTEL_TRACES_SAMPLER", [
    "parentbased_traceidratio",
    "parentbased_always_on",
    "parentbased_always_off",
    "traceidratio",
    "always_on",
    "always_off",
  ]);
  const ratio = sampler.endsWith("ratio")
    ? Number(textSetting("OTEL_TRACES_SAMPLER_ARG", "0.1"))
    : Number(sampler.endsWith("_on"));
  if (!(ratio >= 0 && ratio <= 1)) throw new UserError("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1.");
  return { ratio, followsParent: sampler.startsWith("parentbased") };
}
