/** What `clad` is in our image. A component has no use for the CLI, and would hold its code for as long as it runs. */
import { COMPONENTS } from "../api/names.ts";
import { launch } from "./serve/launch.ts";

const component = COMPONENTS.find((name) => process.argv.slice(2).join(" ") === `serve ${name}`);
void (component ? launch(component) : import(new URL("clad.js", import.meta.url).href));
