/** The code of functions that call other functions, and readers for their responses. */

import type { RouterError } from "../../src/api/protocol.ts";

/** Responds with what it has received. */
export const ECHO = `export default { async fetch(request) {
  const { pathname, search } = new URL(request.url);
  return Response.json({ path: pathname + search, method: request.method, headers: Object.fromEntries(request.headers), body: await request.text() });
} };`;

/** Passes its request on to `?to=`, and responds with the result. */
export const RELAY = `export default {
  fetch: (request) => Cladding.invoke(new URL(request.url).searchParams.get("to"), request),
};`;

export const PYTHON_RELAY = `from cladding import invoke
from flask import request

def main():
    response = invoke(request.args["to"], method=request.method, data=request.get_data())
    return response.content, response.status_code
`;

export const SHELL_RELAY = `#!/bin/sh
clad-invoke -d @- "\${REQUEST_URI#*to=}"
`;

/** The body of a response from `ECHO`, or of the router's error. */
type Body = Required<RouterError> & { headers: Record<string, string>; body: string };

export const jsonIn = ({ text }: { text: string }) => JSON.parse(text) as Body;

export const reasonIn = (response: { status: number; text: string }) => [
  response.status,
  jsonIn(response).reason,
];

export function callerIn(response: { text: string }): string {
  const { headers } = jsonIn(response);
  return `${headers["x-fission-auth-caller-tenant"]}/${headers["x-fission-auth-caller-function"]}`;
}
