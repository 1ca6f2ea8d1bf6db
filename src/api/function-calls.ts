/**
 * The protocol by which one function calls another, through the router's internal listener.
 * runtimes/python/cladding.py repeats these names.
 */

import { REQUEST_ID_HEADER } from "./protocol.ts";

/** A function's name, a route's path or a route's URL follows this prefix. */
export const CALL_PATH = "/cladding/v1/invoke/";

/*
 * Each header begins with `X-Fission-Auth-`, because both listeners remove such headers from what a client sends.
 */

/** Caller to router: the token that proves which function is calling. */
export const FUNCTION_TOKEN_HEADER = "x-fission-auth-function-token";

/** Caller to router: present while the caller's code is still loading. */
export const LOADING_HEADER = "x-fission-auth-loading";

/** Router to the called function, which sends it back with its own calls: the calls that have led to this one. */
export const CALL_CHAIN_HEADER = "x-fission-auth-call-chain";

/** Router to the called function: the caller. */
export const CALLER_TENANT_HEADER = "X-Fission-Auth-Caller-Tenant";
export const CALLER_FUNCTION_HEADER = "X-Fission-Auth-Caller-Function";

/** The headers that a call takes from the request that its function is serving. */
export const INHERITED_HEADERS = [
  REQUEST_ID_HEADER,
  "traceparent",
  "tracestate",
  CALL_CHAIN_HEADER,
  LOADING_HEADER,
];

/** The fetcher keeps a file in the code volume for each function. Its name is this prefix and the function's name. */
export const TOKEN_FILE_PREFIX = ".token-";

export interface TokenFile {
  /** The URL of `CALL_PATH`. */
  url: string;
  token: string;
}
