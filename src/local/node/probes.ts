/** Runs container probes on the embedded node. */

import type { Container, Probe } from "kubernetes-types/core/v1.js";
import { httpClient, isListening } from "../../base/http-client.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import { LOOPBACK, type PortMap } from "../../kube/address-resolver.ts";

export interface ProbeContext {
  container: Container;
  ports: PortMap;
  log: Logger;
  /** Aborts when the process has ended. */
  signal: AbortSignal;
  setReady: (ready: boolean) => void;
  kill: () => void;
}

/**
 * The probe interval before the first success. It is shorter than `periodSeconds`, so that pods start faster.
 */
const INITIAL_PROBE_INTERVAL_MS = 50;

/** Runs a container's startup, readiness and liveness probes until its process exits. */
export async function runProbes(context: ProbeContext): Promise<void> {
  const { container, signal, setReady, kill } = context;
  const { startupProbe, readinessProbe, livenessProbe } = container;

  if (startupProbe && !(await untilFirstSuccess(context, startupProbe, startupTimeoutMs(startupProbe))))
    return kill();
  if (livenessProbe) {
    void sleepOrAbort((livenessProbe.initialDelaySeconds ?? 0) * SECOND, signal).then(() =>
      keepProbing(context, livenessProbe, (healthy) => healthy || kill()),
    );
  }
  if (readinessProbe && !(await untilFirstSuccess(context, readinessProbe, Infinity))) return;
  if (!signal.aborted) setReady(true);
  if (readinessProbe) await keepProbing(context, readinessProbe, setReady);
}

function startupTimeoutMs({
  initialDelaySeconds = 0,
  periodSeconds = 10,
  failureThreshold = 3,
}: Probe): number {
  return (initialDelaySeconds + periodSeconds * failureThreshold) * SECOND;
}

async function untilFirstSuccess(context: ProbeContext, probe: Probe, timeoutMs: number): Promise<boolean> {
  const startedAt = performance.now();
  while (!context.signal.aborted && performance.now() - startedAt < timeoutMs) {
    if (await runProbe(context, probe)) return true;
    await sleepOrAbort(
      performance.now() - startedAt < 30 * SECOND ? INITIAL_PROBE_INTERVAL_MS : SECOND,
      context.signal,
    );
  }
  return false;
}

async function keepProbing(
  context: ProbeContext,
  probe: Probe,
  report: (healthy: boolean) => unknown,
): Promise<void> {
  const { periodSeconds = 10, failureThreshold = 3 } = probe;
  const { log, signal } = context;
  const intervalMs = periodSeconds * SECOND;
  let failures = 0;
  await periodic({ name: "probe", intervalMs, initialDelayMs: intervalMs, log, signal }, async () => {
    failures = (await runProbe(context, probe)) ? 0 : failures + 1;
    if (!signal.aborted && (failures === 0 || failures >= failureThreshold)) report(failures === 0);
  });
}

/**
 * Runs a probe once, and returns whether it succeeded. Exec and gRPC probes are not supported, and always
 * succeed.
 */
export async function runProbe(
  { container, ports, signal }: Pick<ProbeContext, "container" | "ports" | "signal">,
  { httpGet, tcpSocket, timeoutSeconds = 1 }: Probe,
) {
  const named = (httpGet ?? tcpSocket)?.port;
  if (named === undefined) return true;
  const port = ports[container.ports?.find(({ name }) => name === named)?.containerPort ?? named];
  if (!port) return false;

  const origin = `http://${LOOPBACK}:${port}`;
  if (!httpGet) return isListening(origin);
  return withDeadline(timeoutSeconds * SECOND, signal, async (signal) => {
    const { status, body } = await httpClient(origin)({ target: httpGet.path ?? "/", signal });
    body.on("error", () => undefined).resume();
    return status >= 200 && status < 400;
  }).catch(() => false);
}
