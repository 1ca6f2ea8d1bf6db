import { readFileSync } from "node:fs";
import { Command, Option } from "commander";
import { expect, test } from "vitest";
import { chartValuesPage } from "./chart-values.ts";
import { commandsPage } from "./commands.ts";
import { resourcesPage } from "./resources.ts";

const schema = JSON.stringify({
  properties: {
    mode: { type: "string", enum: ["a", "b"] },
    router: { properties: { port: { type: "integer" } } },
  },
});
const valuesPage = (values: string) => chartValuesPage([{ name: "chart", values, schema }]);

test("a chart value is described by the comment directly above it", () => {
  const page = valuesPage(
    "# Header.\n\n# Uses <x> or\n# `<y>|z`.\nmode: a\nrouter:\n  # The port.\n  port: 80\n",
  );
  expect(page).toContain('| `mode` | string | `"a"` | Uses \\<x> or `<y>\\|z`. One of `a`, `b`. |');
  expect(page).toContain("| `router.port` | integer | `80` | The port. |");
});

test.each([
  ["# The router.\nrouter:\n  port: 80\n", "router.port has no description"],
  ["router:\n  # The host.\n  host: a\n", "router.host is missing from"],
])("a chart value without a comment or a schema is an error (%#)", (values, message) => {
  expect(() => valuesPage(values)).toThrow(message);
});

test("the fields inside a resource's lists are listed", () => {
  const page = resourcesPage([readFileSync("crds/functions.yaml", "utf8")]);
  expect(page).toContain("| `spec.secrets[].name` | string, required |");
  expect(page).toContain("| `status.conditions[].reason` |");
});

test("nested commands are listed, and hidden commands and options are not", () => {
  const program = new Command("clad");
  program.command("internal", { hidden: true });
  program
    .command("tenant")
    .command("enable")
    .option("--wait", "wait for it")
    .addOption(new Option("--internal").hideHelp());
  const page = commandsPage(program);
  expect(page).toContain("### clad tenant enable");
  expect(page).toContain("| `--wait` | Wait for it. |");
  expect(page).not.toMatch(/internal|clad help/);
});
