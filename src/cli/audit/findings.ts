/** What an audit concludes. */
import type { Ref } from "../../kube/objects.ts";
import { shellQuote } from "../../base/shell.ts";

export interface Finding {
  /** A `notice` is for an auditor to judge. `unchecked` is what the audit could not find out. */
  level: "breach" | "notice" | "unchecked";
  /** The same in every release, for programs. */
  check: string;
  message: string;
  /** Every breach has one. */
  fix?: string;
}

export function breach(check: string, message: string, fix: string): Finding {
  return { level: "breach", check, message, fix };
}

export function notice(check: string, message: string, fix?: string): Finding {
  return { level: "notice", check, message, fix };
}

export function unchecked(check: string, message: string): Finding {
  return { level: "unchecked", check, message };
}

export function chartFix(values: string): string {
  return `Upgrade the chart with ${values}.`;
}

/** A command to paste. The name may be a tenant's choice, so it is quoted, and cannot be taken for a flag. */
export function kubectl(verb: string, kind: string, { namespace, name }: Ref): string {
  return `kubectl ${verb} ${shellQuote(`${kind.toLowerCase()}/${name}`)}${namespace && ` -n ${namespace}`}`;
}

/** The first few, and how many more there are. */
export function someOf(names: string[], most = 3): string {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
}
