/** Turns the HTTP error statuses of Cladding's Services into errors that tell the user what to do. */

import { isSuccess, textOf, type HttpClient } from "../../base/http-client.ts";

/** Returns a client that throws the error from `errorFor` if a response's status is not 2xx. */
export function withStatusErrors(
  send: HttpClient,
  errorFor: (status: number, body: string) => Error,
): HttpClient {
  return async (request) => {
    const response = await send(request);
    if (isSuccess(response)) return response;
    throw errorFor(response.status, await textOf(response));
  };
}
