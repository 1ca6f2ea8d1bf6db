import { InvalidArgumentError } from "commander";
import { UserError } from "../../../base/errors.ts";
import { action, list, oneOf, repeated, text, type Flag, type Values } from "../../framework/flags.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { OUTPUT, printData } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { ACCEPTABLE, judge, lineOf, refusalOf, when } from "../../../takeover/preflight/findings.ts";
import type { Revision } from "../../../takeover/helm/release.ts";

const image: Flag<string> = {
  ...text("our image, as your nodes can pull it"),
  placeholder: "<name:tag>",
  parse(value) {
    const [, repository = "", name, tag] = /^(?:([\w.:/-]+)\/)?([\w.-]+):([\w.-]+)$/.exec(value) ?? [];
    if (!name)
      throw new InvalidArgumentError("Give a name and a tag, as in registry.example/cladding:0.1.0.");
    return `repository=${repository},image=${name},imageTag=${tag}`;
  },
};

const FLAGS = {
  image,
  chart: text("where our chart is (default: charts/cladding)"),
  values: repeated(text("a file of values to use on top of the release's", "f")),
  accept: list(oneOf(ACCEPTABLE, "a blocker to go on in spite of")),
  ...OUTPUT,
};

export const check = action({
  names: ["check"],
  summary: "say what taking Fission over would do and what stands in its way, and print the Helm command",
  flags: FLAGS,
  async run(flags, session) {
    const { foresee } = await import("../../../takeover/preflight/preflight.ts");
    const { commandLine, conflictFlags, revisionsOf } = await import("../../../takeover/helm/release.ts");
    const { findInstallation, settingsAsNow, valuesAsNow } = await import("../../../takeover/discover.ts");
    const { ChartValues } = await import("../../../takeover/helm/values.ts");
    const { readValues } = await import("../../../takeover/helm/values-file.ts");

    const files = await Promise.all((flags.values ?? []).map(readValues));
    const { kube } = await session.connect();
    const controlPlane = await findControlPlane(kube);
    const fission = await findInstallation(kube, controlPlane);
    if (!fission)
      throw new UserError(`There is no Fission to take over in ${controlPlane}. See "clad upgrade status".`);

    const revisions = await revisionsOf(kube, fission.executor);
    // Helm takes the values of the last revision that succeeded.
    const release = revisions.find(({ info }) => info.status === "deployed") ?? revisions[0];
    if (!release && files.length === 0)
      throw new UserError(
        "Helm has no record of this Fission, as under Argo CD. Give its values with --values FILE.",
      );

    const given = new ChartValues(release?.config, ...files.flat());
    const values = new ChartValues(valuesAsNow(fission), release?.config, ...files.flat());
    const set = settingsAsNow(fission).flatMap(([path, value]) =>
      given.at(path) === undefined ? `${path}=${value}` : [],
    );
    const { findings: found, ...outlook } = await foresee(kube, fission, values);
    // The values ask for this change. The hook must be told so, since it cannot tell them from the chart's defaults.
    const asked = found.flatMap(([code]) => (code === "isolation-changed" ? code : []));
    const accepted = [...new Set([...values.list("takeover.accept"), ...(flags.accept ?? []), ...asked])];
    if (accepted.length > 0) set.push(`takeover.accept={${accepted.join()}}`);
    const findings = judge([...checkStatus(revisions[0]), ...found], accepted);
    const command =
      release && commandLine(...helmUpgrade(release, flags, set), ...conflictFlags(revisions[0] ?? release));
    const refusal = refusalOf(findings);

    const { version, mode } = fission;
    const report = { ready: !refusal, controlPlane, version, mode, ...outlook, findings, set, command };
    if (!(await printData(report, flags.output))) {
      print(`Fission ${version} runs in ${controlPlane}, in ${mode} mode.\n`);
      print(outlook.plan.map((sentence) => `- ${sentence}`).join("\n"));
      if (flags.output === "wide")
        print(["", ...outlook.kept.map(({ object, why }) => `${object}: ${why}`)].join("\n"));
      if (findings.length > 0) print(["", ...findings.map(lineOf)].join("\n"));
      const isFlux = "helm.toolkit.fluxcd.io/name" in (fission.executor.metadata.labels ?? {});
      const namesImage = Boolean(flags.image ?? new ChartValues(...files.flat()).text("repository"));
      if (!refusal) print(`\nNothing stands in the way. ${nextStep(command, { isFlux, namesImage, set })}`);
    }
    if (refusal) throw new UserError(refusal);
  },
});

function checkStatus(latest: Revision | undefined) {
  return when(
    latest?.info.status.startsWith("pending"),
    "release-busy",
    `Revision ${latest?.version} of the release is ${latest?.info.status}. Let that end first.`,
  );
}

/** With any other choice of flags, one `--set` drops the release's values, or Fission's defaults hide ours. */
function helmUpgrade({ name, namespace }: Revision, flags: Values<typeof FLAGS>, set: string[]): string[] {
  return [
    ...["helm", "upgrade", name, flags.chart ?? "charts/cladding", "--namespace", namespace],
    "--reset-then-reuse-values",
    ...(flags.values ?? []).flatMap((path) => ["--values", path]),
    ...(flags.image ? ["--set-string", flags.image] : []),
    ...set.flatMap((setting) => ["--set", setting]),
    ...["--wait", "--timeout", "15m"],
  ];
}

function nextStep(
  command: string | undefined,
  { isFlux, namesImage, set }: { isFlux: boolean; namesImage: boolean; set: string[] },
): string {
  const further = set.length > 0 ? ` Give it these values too: ${set.join(", ")}.` : "";
  if (isFlux)
    return (
      "Flux runs this release, and would uninstall it when its chart's name changes. Set the HelmRelease's " +
      "spec.upgrade.chartNameChangeStrategy to InPlaceUpdate, and only then point it at our chart and image. " +
      `If your Flux lacks that field, see docs/guides/operators/upgrade.md.${further}`
    );
  if (!command)
    return `Point the application at our chart and image, with the value takeover.enabled=true.${further}`;
  const hint = namesImage
    ? ""
    : "\n\nIt names no image. To name the one that your nodes can pull, check again with --image.";
  return `Run:\n\n  ${command}${hint}`;
}
