/** Renders the page about shared Secrets and ConfigMaps: the links that are blocked, and a picture of all. */

import type { Link } from "../api-types.ts";
import { layOut, type FlowNode } from "../flow-layout.ts";
import { usePolling } from "./api.ts";
import { Card, Filter, Notices, Status, Title, TONES } from "./components.tsx";
import { Message } from "./message.tsx";
import { useQuery } from "./route.ts";
import { Table } from "./tables.tsx";

const MAX_LINKS = 200;
const BOX = { width: 270, height: 40, column: 390, row: 52 };
const MAX_LABEL_LENGTH = 33;

const isWell = ({ state }: Link) => state.status === "True";

export function Links() {
  const live = usePolling("links", {}, 10_000);
  const filter = useQuery()[0]("filter").trim().toLowerCase();
  const { links = [] } = live.data ?? {};
  const matching = links
    .filter(({ source, target }) => `${source} ${target}`.toLowerCase().includes(filter))
    .sort((a, b) => Number(isWell(a)) - Number(isWell(b)));
  const shown = matching.slice(0, MAX_LINKS);
  const rows = shown
    .filter((link) => !isWell(link))
    .map(({ kind, source, target, state }) => ({
      key: `${kind} ${source} ${target}`,
      cells: [target, kind, source, <Status state={state} />],
    }));
  return (
    <>
      <Title text="Sharing">
        {live.data && (
          <span class="quiet">
            {matching.length > shown.length
              ? `The first ${shown.length} of ${matching.length} links`
              : `Links: ${links.length}`}
          </span>
        )}
        <Filter />
      </Title>
      <Notices {...live} />
      {rows.length > 0 && (
        <Card title="Not in sync">
          <Table columns={["Target", "Kind", "Source", "State"]} rows={rows} />
        </Card>
      )}
      {live.data && (
        <Card title="Where data flows">
          {shown.length > 0 ? (
            <Picture links={shown.filter(({ source }) => source)} />
          ) : (
            <p class="empty">
              {links.length > 0 ? (
                "No link matches the filter."
              ) : (
                <Message text='No links are visible. "clad secret share --help" shows how to create one.' />
              )}
            </p>
          )}
        </Card>
      )}
    </>
  );
}

function Picture({ links }: { links: Link[] }) {
  const { nodes, edges } = layOut(links);
  const [x, y] = [
    ({ column }: FlowNode) => column * BOX.column + 1,
    ({ row }: FlowNode) => row * BOX.row + 1,
  ];
  const size = {
    width: Math.max(0, ...nodes.map(x)) + BOX.width + 1,
    height: Math.max(0, ...nodes.map(y)) + BOX.height + 1,
  };
  const detailOf = (node: FlowNode) => {
    const link = edges.find(({ to }) => to === node)?.link;
    return [node.kind, link?.keys?.length && `only ${link.keys.join(", ")}`, link?.state.reason]
      .filter(Boolean)
      .join(" · ");
  };
  const shortened = (text: string, length: number) =>
    text.length > length ? `${text.slice(0, length - 1)}…` : text;
  return (
    <div class="flows" tabIndex={0}>
      <svg {...size} role="list">
        {edges.map(({ from, to, link }) => {
          const [x1, y1, x2, y2] = [
            x(from) + BOX.width,
            y(from) + BOX.height / 2,
            x(to),
            y(to) + BOX.height / 2,
          ];
          return (
            <g
              class={TONES[link.state.status]}
              role="listitem"
              aria-label={`${link.source} to ${link.target}: ${link.state.reason}`}
            >
              <path class="edge" d={`M${x1},${y1} C${x1 + 60},${y1} ${x2 - 60},${y2} ${x2},${y2}`} />
              <path d={`M${x2},${y2} l-8,-4 v8 z`} fill="currentColor" />
            </g>
          );
        })}
        {nodes.map((node) => (
          <g transform={`translate(${x(node)} ${y(node)})`} aria-hidden="true">
            <title>{`${node.name}\n${detailOf(node)}`}</title>
            <rect width={BOX.width} height={BOX.height} rx={6} />
            <text x={10} y={17} class="name">
              {shortened(node.name, MAX_LABEL_LENGTH)}
            </text>
            <text x={10} y={32} class="detail">
              {shortened(detailOf(node), MAX_LABEL_LENGTH + 9)}
            </text>
          </g>
        ))}
      </svg>
    </div>
  );
}
