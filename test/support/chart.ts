/** The Helm chart, as tests name it. */
import { attempt, succeed, words } from "./commands.ts";

export const CHART = "charts/cladding";
export const RECOMMENDED = `-f ${CHART}/values-recommended.yaml`;

/** Runs this Helm program in the control plane's namespace. */
export function helmCommands(program: string) {
  const command = (line: string) => [program, ...words(line), "--namespace", "cladding"];
  return {
    helm: (line: string) => succeed(command(line)),
    tryHelm: (line: string) => attempt(command(line)),
  };
}
