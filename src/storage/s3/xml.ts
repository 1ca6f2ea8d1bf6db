/** As much XML as S3's and STS's answers need. Their elements have no attributes, and none holds another of its name. */

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** The markup inside each element of this name. */
export function elements(xml: string, name: string): string[] {
  return [...xml.matchAll(new RegExp(`<${name}>(.*?)</${name}>`, "gs"))].map(([, inner = ""]) => inner);
}

/** The text of the first element of this name. */
export function textIn(xml: string, name: string): string | undefined {
  return elements(xml, name)[0]?.replace(
    /&(?:#(\d+|x[\da-f]+)|(\w+));/gi,
    (whole, code?: string, entity?: string) =>
      code ? String.fromCodePoint(Number(`0${code}`)) : (ENTITIES[entity ?? ""] ?? whole),
  );
}

export function element(name: string, text: string | number): string {
  return `<${name}>${String(text).replace(/[&<>]/g, (each) => `&#${each.charCodeAt(0)};`)}</${name}>`;
}
