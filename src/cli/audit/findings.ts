/** Defines the findings of an audit, and helpers that word their messages and fixes. */

import type { Ref } from "../../kube/objects.ts";
import { shellQuote } from "../../base/shell.ts";

export interface Finding {
  /**
   * A `breach` fails the audit. A `notice` needs an auditor's review. `unchecked` marks a check that could
   * not run.
   */
  level: "breach" | "notice" | "unchecked";
  /** The id of the check. Scripts rely on it, so it is the same in every release. */
  check: string;
  message: string;
  /** How to fix the problem. Every breach has a fix. */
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

/**
 * Returns a kubectl command for the user to paste. A tenant may have chosen the object's name, so the name is
 * quoted and cannot be parsed as a flag.
 */
export function kubectlCommand(verb: string, kind: string, { namespace, name }: Ref): string {
  return `kubectl ${verb} ${shellQuote(`${kind.toLowerCase()}/${name}`)}${namespace && ` -n ${namespace}`}`;
}

/** Joins the first `max` names, and says how many more there are. */
export function abbreviateList(names: string[], max = 3): string {
  const more = names.length > max ? ` and ${names.length - max} more` : "";
  return names.slice(0, max).join(", ") + more;
}
