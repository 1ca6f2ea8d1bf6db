#!/usr/bin/env node
import { COMPONENTS } from "../api/names.ts";
import { launch } from "./serve/launch.ts";

const args = process.argv.slice(2);
// Our own pods have no use for the CLI, and would hold its code for as long as they run.
const component = COMPONENTS.find((name) => args.join(" ") === `serve ${name}`);
await (component ? launch(component) : (await import("./program.ts")).runCommand(args));
