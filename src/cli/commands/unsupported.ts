/** The commands of Fission's main branch that Cladding lacks. Each says what to use in its place. */

import { UserError } from "../../base/errors.ts";
import { action } from "../framework/flags.ts";

const unsupported = (name: string, message: string) =>
  action({
    names: [name],
    summary: "not supported",
    flags: {},
    takesAnything: true,
    run: () => Promise.reject(new UserError(message)),
  });

export const state = unsupported(
  "state",
  "Cladding has no keyed state. Keep a function's state in a database.",
);
export const topic = unsupported(
  "topic",
  'Cladding has no topics of its own. Use async calls, or Kafka or NATS with "clad mqt create".',
);
export const workflow = unsupported(
  "workflow",
  'Cladding has no workflows. To chain functions, use "clad fn update --async-on-success".',
);
