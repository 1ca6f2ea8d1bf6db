/** Places the objects of the links in columns, so that data flows from left to right. */

import type { Link } from "./api-types.ts";

export interface FlowNode {
  kind: string;
  name: string;
  column: number;
  row: number;
}

export interface FlowLayout {
  nodes: FlowNode[];
  edges: { from: FlowNode; to: FlowNode; link: Link }[];
}

/** Each source is in the row of its first target. An object is placed only once, which also stops at cycles. */
export function layOut(links: Link[]): FlowLayout {
  const nodes = new Map<string, FlowNode>();
  const edges: FlowLayout["edges"] = [];
  let rows = 0;
  const place = (kind: string, name: string, column: number, key = `${kind} ${name}`): FlowNode => {
    const known = nodes.get(key);
    if (known) return known;
    const node = { kind, name, column, row: rows };
    nodes.set(key, node);
    for (const link of links.filter((each) => each.kind === kind && each.source === name)) {
      // Two shares with the same tenants have different copies.
      const own = link.target.includes(" ") ? `${key} ${link.target}` : undefined;
      edges.push({ from: node, to: place(kind, link.target, column + 1, own), link });
    }
    rows = Math.max(rows, node.row + 1);
    return node;
  };
  const isTarget = ({ kind, source }: Link) =>
    links.some((each) => each.kind === kind && each.target === source);
  for (const { kind, source } of [...links.filter((link) => !isTarget(link)), ...links])
    place(kind, source, 0);
  return { nodes: [...nodes.values()], edges };
}
