import { expect, test } from "vitest";
import { splitCommands } from "./commands.ts";

test.each([
  [
    'Run "clad tenant resume -n a", or see "kubectl get pods".',
    "Run <clad tenant resume -n a>, or see <kubectl get pods>.",
  ],
  [
    "Its owner can run: clad secret share -n a --name db --to b/db",
    "Its owner can run: <clad secret share -n a --name db --to b/db>",
  ],
  ["`clad fn log` may show one.", "<clad fn log> may show one."],
  [
    'Secret "db" does not exist, and clad cannot create it.',
    'Secret "db" does not exist, and clad cannot create it.',
  ],
])("the commands in %j are found", (message, marked) => {
  expect(
    splitCommands(message)
      .map(({ text, isCommand }) => (isCommand ? `<${text}>` : text))
      .join(""),
  ).toBe(marked);
});
