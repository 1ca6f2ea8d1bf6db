import { expect, test } from "vitest";
import { layOut } from "./flow-layout.ts";

const state = { status: "True", reason: "Synced", message: "" } as const;

test.each([
  [["b>c", "a>b", "a>d"], "a00 b10 c20 d11"],
  [["a>b", "b>a"], "a00 b10"],
  [["a>all tenants", "b>all tenants"], "a00 all tenants10 b01 all tenants11"],
])("the links %j are placed as %s", (pairs, placed) => {
  const links = pairs
    .map((pair) => pair.split(">"))
    .map(([source = "", target = ""]) => ({ kind: "Secret", source, target, state }));
  const { nodes, edges } = layOut(links);
  expect([nodes.map(({ name, column, row }) => `${name}${column}${row}`).join(" "), edges.length]).toEqual([
    placed,
    links.length,
  ]);
});
