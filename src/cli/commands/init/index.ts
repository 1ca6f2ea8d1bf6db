/** Implements `clad init`, which writes a new project from a template. It needs no cluster. */

import { basename, resolve } from "node:path";
import { UserError } from "../../../base/errors.ts";
import { shellQuote } from "../../../base/shell.ts";
import { checkedName } from "../../framework/context.ts";
import { action, text } from "../../framework/flags.ts";
import { table } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import type { Project } from "./project.ts";
import { TEMPLATES, type Template } from "./templates.ts";

const choices = [...TEMPLATES.keys()];

export const init = action({
  names: ["init"],
  summary: "write a small working project, with its specs, from a template",
  arguments: ["dir"],
  flags: {
    dir: text("the project's directory, which is created if necessary (default: the current directory)"),
    template: { ...text(`the template: ${choices.join(", ")}`, "t"), choices },
    name: text("the name of the project's objects and route (default: from the directory's name)"),
  },
  async run({ dir = ".", template: templateName = "", name }, session) {
    const template = TEMPLATES.get(templateName);
    if (!template) throw unknownTemplate(templateName);
    const { nameFrom, renderProject, writeProject } = await import("./project.ts");
    const project = {
      name: name === undefined ? nameFrom(basename(resolve(dir))) : checkedName(name, "name"),
      namespace: session.givenNamespace,
    };
    const files = await renderProject(templateName, project);
    await writeProject(dir, files);
    print(`Created the project "${project.name}" in ${resolve(dir)}:\n${indent([...files.keys()].sort())}`);
    print(nextSteps(template, project, dir));
  },
});

function unknownTemplate(name: string): UserError {
  const rows = table([...TEMPLATES].map(([each, { summary }]) => [each, summary])).split("\n");
  const cause = name ? `There is no template ${JSON.stringify(name)}. ` : "";
  return new UserError(
    `${cause}Choose a template with --template:\n${indent(rows)}\nFor example, run "clad init shop --template ${choices[0]}".`,
  );
}

function nextSteps({ needsNpmInstall, secretSuffix }: Template, { name, namespace }: Project, dir: string) {
  const flag = namespace ? ` -n ${namespace}` : "";
  const commands = [
    ...(resolve(dir) === process.cwd() ? [] : [`cd ${shellQuote(dir.replace(/^-/, "./-"))}`]),
    ...(needsNpmInstall ? ["npm install"] : []),
    `clad dev${flag}`,
  ];
  const secret = `kubectl create secret generic ${name}${secretSuffix}${flag} --from-literal current="$(openssl rand -hex 32)"`;
  return [
    `\nDeploy it, and deploy it again whenever you save a file:\n${indent(commands)}`,
    ...(secretSuffix ? [`The function starts when its signing key exists:\n${indent([secret])}`] : []),
    `To deploy it once, as from a pipeline:\n${indent([`clad spec apply${flag} --wait`])}`,
  ].join("\n\n");
}

function indent(lines: string[]): string {
  return lines.map((line) => `  ${line}`).join("\n");
}
