#!/usr/bin/env node
import { codeOf, messageOf } from "../base/errors.ts";
import { ApiError } from "../kube/client.ts";
import { ConnectionError } from "../kube/transport.ts";
import { createProgram } from "./program.ts";
import { note } from "./support/output.ts";

/** The one place where errors become text. */
function explain(error: unknown): string {
  if (error instanceof ConnectionError) {
    return `${error.message}\nCheck KUBECONFIG, or start the embedded cluster with "clad local up".`;
  }
  if (!(error instanceof ApiError)) return messageOf(error);
  if (error.status === 401)
    return "The cluster refused the kubeconfig's credentials. Sign in again, or check KUBECONFIG.";
  if (error.status === 404 && !error.details?.kind)
    return "This cluster does not have Cladding. Install its chart, or check KUBECONFIG.";

  const causes = error.status === 422 ? (error.details?.causes ?? []) : [];
  const flaws = causes
    .filter(({ field }) => field !== "<nil>")
    .map(({ field = "", message = "" }) => `\n  ${field}: ${message}`);
  return flaws.length > 0
    ? `The ${error.details?.kind ?? "object"} is not valid:${flaws.join("")}`
    : error.message;
}

// A reader such as `head` may leave before we have finished.
process.stdout.on("error", (error) => codeOf(error) === "EPIPE" || note(messageOf(error)));
process.stderr.on("error", () => undefined);

const program = createProgram();
const args = process.argv.slice(2);
let status = 0;
try {
  // `--version` cannot be a global flag, because `env create` has one of its own.
  await program.parseAsync(args.join() === "--version" ? ["version"] : args, { from: "user" });
} catch (error) {
  status = 1;
  note(`Error: ${explain(error)}`);
  if (Number(program.opts().verbosity) >= 2) console.error(error);
}
// Once the output is out, since a pipe takes it asynchronously.
process.stdout.write("", () => process.stderr.write("", () => process.exit(status)));
