/**
 * Recognizes, from a module's text, the entry points that Fission's python-env loads but cannot call. That runtime
 * calls the entry point with no arguments and does not await the result.
 *
 * A wrong match would refuse a function that works. So the rules match only if the module binds the name exactly
 * once, and they give up on any text that might bind it in another way.
 */

const STRING_OR_COMMENT =
  /"""(?:\\[^]|[^\\])*?"""|'''(?:\\[^]|[^\\])*?'''|"(?:\\[^]|[^\\"\n])*"|'(?:\\[^]|[^\\'\n])*'|#.*/g;

/** Code that can bind a name without writing it, or change what calling an object does. */
const DYNAMIC =
  /\b(globals|locals|vars|setattr|exec|eval|modules|__dict__|__class__|__call__|__code__|make_response)\b|\bimport\s*\*/;

/** The classes of apps, by the module that exports each. */
const APP_CLASSES = {
  FastAPI: "fastapi",
  Flask: "flask",
  Quart: "quart",
  Starlette: "starlette.applications",
};

/** Returns what `name` is, such as "a Flask app", if it is certain that Fission's python-env cannot call it. */
export function unsupportedEntryPoint(text: string, name: string): string | undefined {
  if (!/^\w+$/.test(name) || !/\basync\s+def\b|start_response|\b(FastAPI|Flask|Quart|Starlette)\(/.test(text))
    return undefined;
  const code = text
    .replace(/\r\n?/g, "\n")
    .replace(STRING_OR_COMMENT, (found) => (found.startsWith("#") ? "" : "_"))
    .replaceAll("\\\n", " ");
  if (DYNAMIC.test(code) || /["']/.test(code) || new RegExp(`\\b${name}\\s*:=`).test(code)) return undefined;

  const lines = logicalLines(code);
  const [binding, ...others] = lines.filter((line) => mayBind(line, name));
  if (!binding || others.length > 0) return undefined;
  // A decorator can turn any function into a plain one.
  if (lines[lines.indexOf(binding) - 1]?.startsWith("@")) return undefined;
  if (binding.startsWith(`async def ${name}(`)) return "an async function";
  if (binding.startsWith(`def ${name}(environ, start_response):`)) return "a WSGI app";

  const assignment = new RegExp(`^${name}\\s*(?::[\\w. ]+)?=\\s*(?:(\\w+)\\.)?(\\w+)\\(\\)$`);
  const [, qualifier, called] = assignment.exec(withoutArguments(binding)) ?? [];
  const [className, module] = Object.entries(APP_CLASSES).find(([each]) => each === called) ?? [];
  if (!className || (qualifier && qualifier !== module)) return undefined;
  const imports = lines.filter((line) => line !== binding && mayBind(line, qualifier ?? className));
  const expected = qualifier ? `import ${module}` : `from ${module} import `;
  const isImported = (line: string) => line.startsWith(expected) && !/\bas\b|;/.test(line);
  return imports.length > 0 && imports.every(isImported) ? `a ${className} app` : undefined;
}

/** Returns the lines that are not empty. A line that ends inside brackets is joined with the next. */
function logicalLines(code: string): string[] {
  let depth = 0;
  const joined = code.replace(/[()[\]{}\n]/g, (found) => {
    if (found === "\n") return depth > 0 ? " " : found;
    depth += "([{".includes(found) ? 1 : -1;
    return found;
  });
  return joined
    .split("\n")
    .map((line) => line.trimEnd())
    .filter(Boolean);
}

/** Removes what is between the parentheses of each call. */
function withoutArguments(line: string): string {
  let [depth, result] = [0, ""];
  for (const part of line.split(/([()])/)) {
    if (part === ")" && depth > 0) depth--;
    const opensCall = part === "(" && (depth > 0 || /\w$/.test(result));
    if (depth === 0) result += part;
    if (opensCall) depth++;
  }
  return result;
}

/** Returns whether a line has the name other than as an argument, a called function, or an attribute's owner. */
function mayBind(line: string, name: string): boolean {
  if (/\b(import|case)\b/.test(line)) return new RegExp(`\\b${name}\\b`).test(line);
  const definition = `\\b(def|class)\\s+${name}\\b`;
  // `for(a, b)` and similar statements look like calls.
  const visible = /\b(for|as|del)\(/.test(line) ? line : withoutArguments(line);
  return new RegExp(`${definition}|(?<![\\w.])${name}\\b(?!\\s*[.(])`).test(visible);
}
