/** Runs container probes on the embedded node. */

import type { Container, Probe } from "kubernetes-types/core/v1.js";
import { httpClient, isListening } from "../../base/http-client.ts";
import { SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import { LOOPBACK, type PortMap } from "../../kube/address-resolver.ts";

export interface Probing {
  container: Container;
  ports: PortMap;
  /** Aborts when the process has ended. */
  signal: AbortSignal;
  setReady: (ready: boolean) => void;
  kill: () => void;
}

/**
 * The probe interval before the first success. It is shorter than `periodSeconds`, so that pods start faster.
 */
const EAGER_MS = 50;

/** Runs a container's startup, readiness and liveness probes until its process exits. */
export async function runProbes(probing: Probing): Promise<void> {
  const { container, signal, setReady, kill } = probing;
  const { startupProbe, readinessProbe, livenessProbe } = container;

  if (startupProbe && !(await untilFirstSuccess(probing, startupProbe, patienceOf(startupProbe))))
    return kill();
  if (livenessProbe) {
    void sleepOrAbort((livenessProbe.initialDelaySeconds ?? 0) * SECOND, signal).then(() =>
      keepProbing(probing, livenessProbe, (healthy) => healthy || kill()),
    );
  }
  if (readinessProbe && !(await untilFirstSuccess(probing, readinessProbe, Infinity))) return;
  if (!signal.aborted) setReady(true);
  if (readinessProbe) await keepProbing(probing, readinessProbe, setReady);
}

function patienceOf({ initialDelaySeconds = 0, periodSeconds = 10, failureThreshold = 3 }: Probe): number {
  return (initialDelaySeconds + periodSeconds * failureThreshold) * SECOND;
}

async function untilFirstSuccess(probing: Probing, probe: Probe, patienceMs: number): Promise<boolean> {
  const startedAt = performance.now();
  while (!probing.signal.aborted && performance.now() - startedAt < patienceMs) {
    if (await passes(probing, probe)) return true;
    await sleepOrAbort(performance.now() - startedAt < 30 * SECOND ? EAGER_MS : SECOND, probing.signal);
  }
  return false;
}

async function keepProbing(
  probing: Probing,
  probe: Probe,
  report: (healthy: boolean) => unknown,
): Promise<void> {
  const { periodSeconds = 10, failureThreshold = 3 } = probe;
  for (let failures = 0; ;) {
    await sleepOrAbort(periodSeconds * SECOND, probing.signal);
    failures = (await passes(probing, probe)) ? 0 : failures + 1;
    if (probing.signal.aborted) return;
    if (failures === 0 || failures >= failureThreshold) report(failures === 0);
  }
}

/**
 * Runs a probe once, and returns whether it succeeded. Exec and gRPC probes are not supported, and always
 * succeed.
 */
export async function passes(
  { container, ports, signal }: Pick<Probing, "container" | "ports" | "signal">,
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
