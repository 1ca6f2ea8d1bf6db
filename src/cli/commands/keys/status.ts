/** The `clad keys status` command, which shows the state of the signing keys and their rotations. */

import { isDeepStrictEqual } from "node:util";
import type { StaleKeyHolder, KeyStatus, RotationStep } from "../../../api/key-rotation.ts";
import { groupBy } from "../../../base/data.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { keyOf } from "../../../kube/objects.ts";
import { WaitLimits } from "../../../tenancy/keys/wait-limits.ts";
import { action, duration, toggle } from "../../framework/flags.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { fetchKeyStatus, readMaster, type MasterKey } from "./client.ts";
import { fieldTable, OUTPUT, printData, table } from "../../output/printers.ts";
import { mustBeTenant } from "../../resources/tenants.ts";
import { warnOnce, print } from "../../output/terminal.ts";
import { STEP_MEANINGS } from "./rotate.ts";

interface Report extends Omit<KeyStatus, "masters"> {
  master?: { fingerprint: string; alsoAccepted?: string; source: MasterKey["source"]; step?: RotationStep };
}

/** The number of items to print from each list. `-o wide` prints all of them. */
const MAX_SHOWN = 10;

export const status = action({
  names: ["status"],
  summary:
    "show the master key's ID, each tenant's key epoch, rotations in progress, and pods that accept unsigned requests",
  flags: {
    wait: toggle("first wait until no rotation is in progress and every pod has the current keys"),
    timeout: duration("how long to wait (default 30m)"),
    ...OUTPUT,
  },
  async run({ wait, timeout = 30 * MINUTE, output }, session) {
    const connection = await session.connect();
    const tenant = session.options.namespace;
    if (tenant) await mustBeTenant(connection);
    const install = { kube: connection.kube, controlPlane: await findControlPlane(connection.kube) };

    let report = await readReport(install, tenant);
    const waitLimits = new WaitLimits();
    const isOver = async () => isSettled((report = await readReport(install, tenant)), waitLimits);
    const hasTimedOut = wait && !(await poll(isOver, { timeoutMs: timeout, everyMs: 2 * SECOND }));
    if (!(await printData(report, output))) show(report, output === "wide" ? Infinity : MAX_SHOWN);
    if (hasTimedOut)
      throw new UserError(
        `A rotation is still in progress, or some pods still have old keys, after ${timeout / SECOND} s.`,
      );
  },
});

async function readReport(
  install: { kube: KubeClient; controlPlane: string },
  tenant?: string,
): Promise<Report> {
  const master = await readMaster(install.kube, install.controlPlane);
  const { masters, authentication, tenants, holdouts } = await fetchKeyStatus(install, master, tenant);
  if (!master || authentication === "off") return { authentication, tenants, holdouts: [] };

  const { keyIds: fingerprints, source, step, ref } = master;
  // The controller compares other pods' keys with its own, so its list is valid only if its own keys are
  // current.
  const behind: StaleKeyHolder = {
    ...ref,
    kind: "component",
    cause: "has not reached the tenant controller yet",
  };
  return {
    authentication,
    master: { fingerprint: fingerprints[0], alsoAccepted: fingerprints[1], source, step },
    tenants,
    holdouts: isDeepStrictEqual(masters, fingerprints) ? holdouts : [behind],
  };
}

function isSettled({ master, tenants, holdouts }: Report, waitLimits: WaitLimits): boolean {
  const left = [...groupBy(holdouts, ({ tenant }) => tenant)].flatMap(([tenant, found]) =>
    waitLimits.outstanding(tenant, found),
  );
  return left.length === 0 && !master?.step && !tenants.some(({ step }) => step);
}

function show({ authentication, master, tenants, holdouts }: Report, maxShown: number): void {
  const progress = (step: RotationStep | undefined) => step && `${step}: ${STEP_MEANINGS[step]}`;
  print(
    fieldTable({
      Authentication: authentication,
      Master: master && `${master.fingerprint} (${master.source})`,
      "Also accepted": master?.alsoAccepted,
      Rotation: progress(master?.step),
    }),
  );
  const rows = tenants.map(({ name, epoch, step, unsigned, keyless }) =>
    [name, master ? epoch : "-", progress(step) ?? "-", unsigned.length, keyless.length].map(String),
  );
  if (rows.length > 0)
    print(`\n${table([["TENANT", "EPOCH", "ROTATION", "ACCEPT UNSIGNED", "CANNOT SIGN"], ...rows])}`);
  if (authentication === "off")
    return warnOnce("\nAny pod in the cluster can call any function and read any archive.");

  const list = (heading: string, lines: string[]) => {
    const more = lines.length > maxShown ? [`and ${lines.length - maxShown} more; see -o wide`] : [];
    if (lines.length > 0) print([`\n${heading}:`, ...lines.slice(0, maxShown), ...more].join("\n  "));
  };
  const keyless = tenants.flatMap((tenant) => tenant.keyless);
  list(
    "Not confirmed to have the current keys",
    holdouts.map((holdout) => `${keyOf(holdout)} ${holdout.cause}`),
  );
  list('Created without keys ("clad upgrade cycle" replaces those that serve functions)', keyless);
  list(
    "Accepting unsigned requests (typically Fission's pods and older builder images)",
    tenants.flatMap(({ unsigned }) => unsigned.filter((pod) => !keyless.includes(pod))),
  );
  if (authentication === "accepting unsigned" && keyless.length + holdouts.length === 0)
    warnOnce("\nAll pods sign their requests. Set internalAuth.acceptUnsigned=false, if it is still true.");
}
