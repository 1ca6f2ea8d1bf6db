/** Defines the findings of the preflight, and decides which of them block a takeover. */

/**
 * The severity of each code. `refuse` always blocks, because the upgrade could only fail. `accept` blocks
 * unless the operator accepts the code. `warn` never blocks.
 */
const SEVERITIES = {
  "auth-switched": "refuse",
  "claim-changed": "refuse",
  "limit-too-low": "refuse",
  "master-changed": "refuse",
  "namespace-not-labelled": "refuse",
  "release-busy": "refuse",
  "reserved-namespace": "refuse",
  "unsupported-value": "refuse",

  "cross-namespace": "accept",
  "dropped-field": "accept",
  "ephemeral-storage": "accept",
  "feature-removed": "accept",
  "foreign-archive": "accept",
  "isolation-changed": "accept",
  "login-switched": "accept",
  "namespace-dropped": "accept",
  "other-fission": "accept",
  "pods-move": "accept",
  "route-refused": "accept",
  "router-replaced": "accept",
  "storage-moved": "accept",
  "unsafe-pod": "accept",
  "untested-version": "accept",

  "exposure-frozen": "warn",
  "ignored-value": "warn",
  "invalid-field": "warn",
  "kafka-version": "warn",
  "watches-replayed": "warn",
  "keda-connectors": "warn",
  "master-in-values": "warn",
  "shared-archive": "warn",
  "storage-restarts": "warn",
} as const;

export type FindingCode = keyof typeof SEVERITIES;

/** A problem that a check has found. The message gives the cause and the fix. */
export type PreflightFinding = [code: FindingCode, message: string];

/** A finding with its level, as `clad upgrade check -o json` prints it. */
export interface RatedFinding {
  code: FindingCode;
  level: "blocker" | "accepted" | "warning";
  /** Whether the operator can accept it in `takeover.accept`. */
  acceptable: boolean;
  message: string;
}

export const ACCEPTABLE_CODES = (Object.keys(SEVERITIES) as FindingCode[]).filter(
  (code) => SEVERITIES[code] === "accept",
);

/** Returns a list with one finding if `condition` is truthy, and otherwise an empty list. */
export function findingIf(condition: unknown, code: FindingCode, message: string): PreflightFinding[] {
  return condition ? [[code, message]] : [];
}

/**
 * Gives each finding its level, and sorts blockers first. `accepted` holds the codes that the operator has
 * accepted.
 */
export function rateFindings(findings: PreflightFinding[], accepted: string[]): RatedFinding[] {
  const order = ["blocker", "accepted", "warning"];
  return findings
    .map(([code, message]): RatedFinding => {
      const acceptable = SEVERITIES[code] === "accept";
      const level = acceptable && accepted.includes(code) ? "accepted" : "blocker";
      return { code, level: SEVERITIES[code] === "warn" ? "warning" : level, acceptable, message };
    })
    .sort((a, b) => order.indexOf(a.level) - order.indexOf(b.level));
}

export function formatFinding({ level, code, message }: RatedFinding): string {
  return `${level.toUpperCase()} ${code}: ${message}`;
}

/** Returns the error message for a takeover that is blocked, or `undefined` if there is no blocker. */
export function blockedMessageOf(findings: RatedFinding[]): string | undefined {
  const blockers = findings.filter(({ level }) => level === "blocker");
  if (blockers.length === 0) return undefined;
  const codes = [...new Set(blockers.filter(({ acceptable }) => acceptable).map(({ code }) => code))];
  return (
    `The takeover has ${blockers.length === 1 ? "1 blocker" : `${blockers.length} blockers`}. Nothing has been changed.` +
    (codes.length > 0
      ? ` To accept the consequences of ${codes.join(", ")}, list the codes in "clad upgrade check --accept", or in the value takeover.accept.`
      : "")
  );
}
