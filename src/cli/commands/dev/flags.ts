/** Defines the flags of `clad dev`. */

import { port, text, toggle, type Values } from "../../framework/flags.ts";
import { FORCE, SETTINGS } from "../function/flags.ts";
import { PATH } from "../route.ts";
import { VALIDATE_FLAGS } from "../spec.ts";

const { pkgname: _pkgname, oci: _oci, nowait: _nowait, ...FUNCTION_SETTINGS } = SETTINGS;

/** The flags that describe one function. Without any of them, the command applies the specs. */
export const FUNCTION_FLAGS = {
  ...FUNCTION_SETTINGS,
  name: text("the function to create or update (default: apply the spec directory)"),
  ...PATH,
  ...FORCE,
};

export const SPEC_FLAGS = {
  ...VALIDATE_FLAGS,
  delete: toggle("delete objects that were applied from the specs and have since been removed from them"),
};

export const FLAGS = {
  ...FUNCTION_FLAGS,
  ...SPEC_FLAGS,
  port: port("also serve the function on this port of 127.0.0.1; further functions get the next ports"),
};

export type DevFlags = Values<typeof FLAGS>;
