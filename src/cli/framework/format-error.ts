/** Turns errors into messages for the user. */

import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { ApiError } from "../../kube/client.ts";
import { ConnectionError } from "../../kube/transport.ts";

/** Returns the message to print for an error, with a suggested fix where one is known. */
export function formatError(error: unknown): string {
  if (error instanceof ConnectionError) {
    return `${error.message}\nCheck KUBECONFIG, or start the embedded cluster with "clad local up".`;
  }
  if (!(error instanceof ApiError)) return formatFileError(error) ?? messageOf(error);
  if (error.status === 401)
    return "The cluster rejected the kubeconfig's credentials. Sign in again, or check KUBECONFIG.";
  if (error.status === 404 && !error.details?.kind)
    return "This cluster does not have Cladding. Install its chart, or check KUBECONFIG.";

  const errors = validationErrorsOf(error).map(
    ({ field, message }) => `\n  ${field && `${field}: `}${message}`,
  );
  return errors.length > 0
    ? `The ${error.details?.kind ?? "object"} is not valid:${errors.join("")}`
    : error.message;
}

/**
 * Returns the API server's validation errors for an object. An error from an admission policy has no field.
 */
export function validationErrorsOf({ status, details }: ApiError): { field: string; message: string }[] {
  return (status === 422 ? (details?.causes ?? []) : [])
    .filter(({ field }) => field !== "<nil>")
    .map(({ field = "", message = "" }) => ({
      field,
      message: message.replace(
        /^ValidatingAdmissionPolicy .*? denied request: |^Invalid value: "object": /,
        "",
      ),
    }));
}

function formatFileError(error: unknown): string | undefined {
  if (!(error instanceof Error && "path" in error && typeof error.path === "string")) return undefined;
  if (error.message.startsWith("spawn")) return undefined;
  if (errorCodeOf(error) === "ENOENT")
    return `${error.path} does not exist. Relative paths start at ${process.cwd()}.`;
  return errorCodeOf(error) === "EACCES" ? `You may not open ${error.path}.` : undefined;
}
