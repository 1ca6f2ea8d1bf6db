/** Draws the charts of calls, errors, latency and cold starts, from the samples that have arrived while they are shown. */

import { useEffect, useState } from "preact/hooks";
import type { Sample } from "../api-types.ts";
import { pointsOf, type Point } from "../series.ts";

const WINDOW_MS = 5 * 60_000;
const MIN_SPAN_MS = 30_000;
const [WIDTH, HEIGHT] = [300, 56];

const formatNumber = (value: number) =>
  value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** A point's height, and the text for it. */
type Reading = { value: number; text: string } | undefined;

const exactly = (value: number): Reading => ({ value, text: formatNumber(value) });

/** The router counts calls in buckets, so only a range is known. */
function latencyOf({ p95Ms }: Point): Reading {
  if (!p95Ms) return undefined;
  const [from, to] = p95Ms;
  if (to === Infinity) return { value: from, text: `over ${formatNumber(from)}` };
  return { value: (from + to) / 2, text: `${formatNumber(from)}–${formatNumber(to)}` };
}

const CHARTS = [
  { title: "Calls per second", tone: "accent", read: (point: Point) => exactly(point.callsPerSecond) },
  { title: "Errors per second", tone: "bad", read: (point: Point) => exactly(point.errorsPerSecond) },
  { title: "Latency, p95 in ms", tone: "accent", read: latencyOf, hasGaps: true },
  {
    title: "Cold starts",
    tone: "waiting",
    read: (point: Point) => exactly(point.coldStarts),
    showsSum: true,
  },
];

export function Charts({ latest }: { latest: Sample }) {
  const [samples, setSamples] = useState<Sample[]>([]);
  useEffect(
    () => setSamples((all) => [...all.filter(({ at }) => at > latest.at - WINDOW_MS), latest]),
    [latest],
  );
  const points = pointsOf(samples);
  const end = points.at(-1)?.at ?? 0;
  const span = Math.max(end - (points[0]?.at ?? 0), MIN_SPAN_MS);
  return (
    <div class="charts">
      {CHARTS.map(({ title, tone, read, hasGaps, showsSum }) => {
        const known = points.flatMap((point) => {
          const reading = read(point);
          return reading ? { ...reading, x: WIDTH * (1 - (end - point.at) / span) } : [];
        });
        const [peak] = known.toSorted((a, b) => b.value - a.value);
        const shown = showsSum ? exactly(known.reduce((sum, { value }) => sum + value, 0)) : known.at(-1);
        const positions = known.map(({ x, value }) => `${x},${HEIGHT * (1 - value / (peak?.value || 1))}`);
        return (
          <figure class="card" aria-label={title}>
            <figcaption>
              {title} <b>{shown?.text ?? "–"}</b>
            </figcaption>
            <svg
              class={tone}
              viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
              preserveAspectRatio="none"
              aria-hidden="true"
            >
              {hasGaps && <path class="dots" d={positions.map((position) => `M${position} h0`).join("")} />}
              {!hasGaps && known.length > 0 && (
                <polygon points={`${known[0]?.x},${HEIGHT} ${positions.join(" ")} ${WIDTH},${HEIGHT}`} />
              )}
              {!hasGaps && <polyline points={positions.join(" ")} />}
            </svg>
            <small class="quiet">
              {peak ? `Last ${Math.round(span / 1000)} s, peak ${peak.text}` : "Nothing measured yet"}
            </small>
          </figure>
        );
      })}
    </div>
  );
}
