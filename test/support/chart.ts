/** The paths of the Helm chart, and helpers that run Helm. */

import { attempt, succeed, words } from "./commands.ts";

export const CHART = "charts/cladding";
export const RECOMMENDED = `-f ${CHART}/values-recommended.yaml`;

/** Returns functions that run this Helm program in the control plane's namespace. */
export function helmCommands(program: string) {
  const command = (line: string) => [program, ...words(line), "--namespace", "cladding"];
  return {
    helm: (line: string) => succeed(command(line)),
    tryHelm: (line: string) => attempt(command(line)),
  };
}
