/** Draws the charts of calls, errors, latency and cold starts. */

import type { Point } from "../series.ts";

export const WINDOW_MS = 5 * 60_000;
const MIN_SPAN_MS = 30_000;
const [WIDTH, HEIGHT] = [300, 56];

const CHARTS = [
  { title: "Calls per second", measure: "callsPerSecond", tone: "accent" },
  { title: "Errors per second", measure: "errorsPerSecond", tone: "bad" },
  { title: "Latency, p95 in ms", measure: "p95Ms", tone: "accent" },
  { title: "Cold starts", measure: "coldStarts", tone: "waiting" },
] as const;

const formatNumber = (value: number) =>
  value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

export function Charts({ points }: { points: Point[] }) {
  const end = points.at(-1)?.at ?? 0;
  const span = Math.max(end - (points[0]?.at ?? 0), MIN_SPAN_MS);
  return (
    <div class="charts">
      {CHARTS.map(({ title, measure, tone }) => {
        const known = points.flatMap(({ at, [measure]: value }) =>
          value === undefined ? [] : { at, value },
        );
        const peak = Math.max(0, ...known.map(({ value }) => value));
        const shown =
          measure === "coldStarts" ? known.reduce((sum, { value }) => sum + value, 0) : known.at(-1)?.value;
        const xs = known.map(({ at }) => WIDTH * (1 - (end - at) / span));
        const line = known.map(({ value }, i) => `${xs[i]},${HEIGHT * (1 - value / (peak || 1))}`).join(" ");
        return (
          <figure class="card" aria-label={title}>
            <figcaption>
              {title} <b>{shown === undefined ? "–" : formatNumber(shown)}</b>
            </figcaption>
            <svg
              class={tone}
              viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
              preserveAspectRatio="none"
              aria-hidden="true"
            >
              {known.length > 0 && <polygon points={`${xs[0]},${HEIGHT} ${line} ${xs.at(-1)},${HEIGHT}`} />}
              <polyline points={line} />
            </svg>
            <small class="quiet">
              Last {Math.round(span / 1000)} s, peak {formatNumber(peak)}
            </small>
          </figure>
        );
      })}
    </div>
  );
}
