/** Defines the flags and output of `clad upgrade check`. */

import { InvalidArgumentError } from "commander";
import { UserError } from "../../../base/errors.ts";
import { ACCEPTABLE_CODES, formatFinding } from "../../../takeover/preflight/findings.ts";
import { action, list, oneOf, repeated, text, type Flag } from "../../framework/flags.ts";
import { OUTPUT, printData } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";

const imageFlag: Flag<string> = {
  ...text("Cladding's image, under a name that your nodes can pull"),
  placeholder: "<name:tag>",
  parse(value) {
    const [, repository = "", name, tag] = /^(?:([\w.:/-]+)\/)?([\w.-]+):([\w.-]+)$/.exec(value) ?? [];
    if (!name)
      throw new InvalidArgumentError("Give a name and a tag, as in registry.example/cladding:0.1.0.");
    return `repository=${repository},image=${name},imageTag=${tag}`;
  },
};

export const check = action({
  names: ["check"],
  summary: "show what a takeover from Fission would do and what blocks it, and print the Helm command",
  flags: {
    image: imageFlag,
    chart: text("the location of Cladding's chart (default: charts/cladding)"),
    values: repeated(text("a Helm values file to apply on top of the release's values", "f")),
    accept: list(oneOf(ACCEPTABLE_CODES, "the code of a blocker whose consequences you accept")),
    ...OUTPUT,
  },
  async run({ image, chart, values: valuesFiles = [], accept, output }, session) {
    // These are loaded late, so that other commands start faster.
    const { checkTakeover } = await import("../../../takeover/steps/check.ts");
    const { readValues } = await import("../../../takeover/helm/values-file.ts");

    const documents = (await Promise.all(valuesFiles.map(readValues))).flat();
    const access = await adminAccess(await session.connect());
    const options = { image, chart, valuesFiles, documents, accept };
    const { report, blockedMessage, ...hints } = await checkTakeover(access, options);
    if (!(await printData(report, output))) {
      const { version, controlPlane, mode, plan, kept, findings } = report;
      print(`Fission ${version} runs in ${controlPlane}, in ${mode} mode.\n`);
      print(plan.map((sentence) => `- ${sentence}`).join("\n"));
      if (output === "wide") print(["", ...kept.map(({ object, why }) => `${object}: ${why}`)].join("\n"));
      if (findings.length > 0) print(["", ...findings.map(formatFinding)].join("\n"));
      if (!blockedMessage) print(`\nNothing blocks the takeover. ${nextStep(report, hints)}`);
    }
    if (blockedMessage) throw new UserError(blockedMessage);
  },
});

function nextStep(
  { command, set }: { command: string | undefined; set: string[] },
  { isFlux, namesImage }: { isFlux: boolean; namesImage: boolean },
): string {
  const moreValues = set.length > 0 ? ` Give it these values too: ${set.join(", ")}.` : "";
  if (isFlux)
    return (
      "Flux manages this release, and would uninstall it when the chart's name changes. Set the HelmRelease's " +
      "spec.upgrade.chartNameChangeStrategy to InPlaceUpdate, and only then point it at Cladding's chart and image. " +
      `If your Flux lacks that field, see docs/guides/operators/upgrade.md.${moreValues}`
    );
  if (!command)
    return `Point the application at Cladding's chart and image, with the value takeover.enabled=true.${moreValues}`;
  const imageHint = namesImage
    ? ""
    : '\n\nThis command names no image. To add an image that your nodes can pull, run "clad upgrade check" again with --image.';
  return `Run:\n\n  ${command}${imageHint}`;
}
