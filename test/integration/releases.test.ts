/**
 * Tests that deploys and rollbacks with `clad` fail no request and never serve the wrong version, under load.
 * `RELEASE_COUNT` sets the number of deploys and rollbacks together.
 */

import { beforeAll, expect, test } from "vitest";
import { Functions } from "../../src/api/kinds.ts";
import { messageOf } from "../../src/base/errors.ts";
import { MINUTE, sleepOrAbort } from "../../src/base/time.ts";
import { cluster, files } from "../support/fixtures.ts";
import { range } from "../support/load.ts";

const namespace = "releases";
const COUNT = Number(process.env.RELEASE_COUNT ?? 100);
const CLIENTS = 4;

/** Returns the flags for a function that responds with `word` from its code, and with `word` from a variable. */
function flagsFor(word: string): string[] {
  const code = `module.exports = async () => {
    await new Promise((resolve) => setTimeout(resolve, 5));
    return { status: 200, body: "${word}=" + process.env.WORD };
  };`;
  return ["--code", files.file(`${word}.js`, code), "-e", `WORD=${word}`];
}

interface Steps {
  deploy(word: string): Promise<unknown>;
  rollBack(): Promise<unknown>;
}

/**
 * Alternates the two steps while clients call `path`, which must serve "base" at first. A request may get the code of
 * the last step that had returned when it was sent, or that of a step which has begun since. Returns what went wrong.
 */
async function alternate(title: string, path: string, count: number, steps: Steps): Promise<string[]> {
  const words = ["base"];
  const problems: string[] = [];
  const times = { deploy: [] as number[], rollBack: [] as number[], request: [] as number[] };
  let [returned, isDone] = [0, false];

  const check = async () => {
    const [first, startedAt] = [returned, performance.now()];
    const { status, text } = await cluster
      .call(path)
      .catch((error: unknown) => ({ status: 0, text: messageOf(error) }));
    times.request.push(performance.now() - startedAt);
    const allowed = words.slice(first).map((word) => `${word}=${word}`);
    if (status !== 200 || !allowed.includes(text))
      problems.push(`after step ${first}: ${status} ${text}, and not ${allowed.join(" or ")}`);
  };
  const clients = range(0, CLIENTS).map(async () => {
    while (!isDone) await check().then(() => sleepOrAbort(10));
  });

  try {
    for (let step = 1; step <= count && problems.length === 0; step++) {
      const [isDeploy, startedAt] = [step % 2 === 1, performance.now()];
      words.push(isDeploy ? `code${step}` : "base");
      await (isDeploy ? steps.deploy(`code${step}`) : steps.rollBack());
      returned = step;
      times[isDeploy ? "deploy" : "rollBack"].push(performance.now() - startedAt);
      // These requests end before the next step begins, so only one response is right for them.
      await Promise.all(range(0, CLIENTS).map(check));
    }
  } finally {
    isDone = true;
    await Promise.all(clients);
  }
  for (const [name, all] of Object.entries(times)) {
    const sorted = all.map(Math.round).sort((a, b) => a - b);
    console.log(
      `${title}: ${name} ${all.length} times, median ${sorted[all.length >> 1]} ms, longest ${sorted.at(-1)} ms`,
    );
  }
  return problems.slice(0, 10);
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.clad(`env create -n ${namespace} --name node --runtime node --poolsize 2`);
});

// With two requests for each pod, a pooled function has several pods to replace.
const CASES = [
  ["poolmgr", COUNT, "--requestsperpod 2 --concurrency 3"],
  ["newdeploy", Math.min(COUNT, 6), "--executortype newdeploy --minscale 2 --maxscale 2"],
] as const;
const timeout = 5 * MINUTE + (COUNT * MINUTE) / 4;

test.each(CASES)(
  "the plain route of a %s function follows %i deploys and rollbacks",
  { timeout },
  async (type, count, flags) => {
    const [fn, path] = [`-n ${namespace} --name plain-${type}`, `/${namespace}/plain-${type}`];
    await cluster.clad(`fn create ${fn} --env node --url ${path} ${flags}`, ...flagsFor("base"));
    await cluster.waitForResponse(path, "base=base");
    const problems = await alternate(`plain ${type}`, path, count, {
      deploy: (word) => cluster.clad(`fn update ${fn}`, ...flagsFor(word)),
      rollBack: () => cluster.clad(`fn rollback ${fn}`),
    });
    expect(problems).toEqual([]);
    await cluster.clad(`fn delete ${fn}`);
  },
);

test.each(CASES)(
  "an alias of a %s function follows %i deploys and rollbacks",
  { timeout },
  async (type, count, flags) => {
    const name = `aliased-${type}`;
    const [named, path] = [`-n ${namespace} --name ${name}`, `/${namespace}/${name}`];
    const liveVersion = async () => (await cluster.kube.get(Functions, { namespace, name }))?.status?.version;
    await cluster.clad(`fn create ${named} --env node --idletimeout 5 ${flags}`, ...flagsFor("base"));
    await cluster.clad(`alias create ${named} --function ${name} --version ${await liveVersion()}`);
    await cluster.clad(`route create ${named} --url ${path} --function ${name} --function-alias ${name}`);
    await cluster.waitForResponse(path, "base=base");
    const problems = await alternate(`alias ${type}`, path, count, {
      async deploy(word) {
        await cluster.clad(`fn update ${named}`, ...flagsFor(word));
        await cluster.clad(`alias update ${named} --version ${await liveVersion()}`);
      },
      rollBack: () => cluster.clad(`fn rollback ${named} --alias ${name}`),
    });
    expect(problems).toEqual([]);
    await cluster.clad(`fn delete ${named}`);
  },
);
