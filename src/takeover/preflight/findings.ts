/** `accept` marks a blocker whose cost an operator may choose to bear. After the others, the upgrade could only fail. */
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

export type Code = keyof typeof SEVERITIES;

/** The message gives the cause and the fix. */
export type Finding = [code: Code, message: string];

export interface Judged {
  code: Code;
  level: "blocker" | "accepted" | "warning";
  /** Whether `takeover.accept` can get past it. */
  acceptable: boolean;
  message: string;
}

export const ACCEPTABLE = (Object.keys(SEVERITIES) as Code[]).filter((code) => SEVERITIES[code] === "accept");

export function when(condition: unknown, code: Code, message: string): Finding[] {
  return condition ? [[code, message]] : [];
}

/** Blockers first. */
export function judge(findings: Finding[], accepted: string[]): Judged[] {
  const order = ["blocker", "accepted", "warning"];
  return findings
    .map(([code, message]): Judged => {
      const acceptable = SEVERITIES[code] === "accept";
      const level = acceptable && accepted.includes(code) ? "accepted" : "blocker";
      return { code, level: SEVERITIES[code] === "warn" ? "warning" : level, acceptable, message };
    })
    .sort((a, b) => order.indexOf(a.level) - order.indexOf(b.level));
}

export function lineOf({ level, code, message }: Judged): string {
  return `${level.toUpperCase()} ${code}: ${message}`;
}

/** Says what stands in the way, if anything does. */
export function refusalOf(findings: Judged[]): string | undefined {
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
