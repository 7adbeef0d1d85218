// Drawing zones, masks and lines. The server checks them as `watch` would, and writes their TOML.
import { KINDS, dots, path, showOverlay } from "./overlay.js";
import { element, press, say, send, why } from "./parts.js";

// A click this near an edge means the edge, which is otherwise hard to hit.
const SNAP = 0.015;
// A click this near a corner means that corner: in pixels, or as a share of a large picture.
const [REACH_PX, REACH] = [16, 0.02];
const HINTS = {
  zones: "Click the zone's corners, and then the first one again.",
  masks: "Click the corners of what is not to be counted, and then the first one again.",
  lines: "Click the line's two ends, and then a place on its inner side.",
};

const dialog = document.getElementById("editor");
const part = (selector) => dialog.querySelector(selector);
const snapped = (share) => (share < SNAP ? 0 : share > 1 - SNAP ? 1 : Number(share.toFixed(3)));
const storageKey = (site) => `edgecount-shapes-${site.camera}`;
let [site, drawn, kind, corners, turn] = [null, null, "zones", [], 0];
// The names that have stored numbers, for each kind.
let storedNames = {};

// In another site's frame a browser may refuse its storage. The shapes then last as long as the page.
const storage = (() => {
  try {
    return localStorage;
  } catch {
    const items = new Map();
    return { getItem: (key) => items.get(key) ?? null, setItem: (key, text) => items.set(key, text) };
  }
})();

// The camera's shapes that are drawn in this browser, and not in the site yet.
export function drawnFor(site) {
  const kept = JSON.parse(storage.getItem(storageKey(site))) ?? {};
  const outline = (shape) => String(shape.polygon ?? [shape.points, shape.inside]);
  const isNew = (kind) => (shape) => !site[kind].some((other) => outline(other) === outline(shape));
  const left = Object.fromEntries(KINDS.map((kind) => [kind, (kept[kind] ?? []).filter(isNew(kind))]));
  if (KINDS.some((kind) => left[kind].length < kept[kind]?.length)) storage.setItem(storageKey(site), JSON.stringify(left));
  return left;
}

// `entry` is a panel of the server's state.
export function openEditor(entry, picture) {
  [site, drawn, corners] = [entry, drawnFor(entry), site?.camera === entry.camera ? corners : []];
  part("img").src = picture.querySelector("img").src;
  part(".picture").style.setProperty("--shape", picture.style.getPropertyValue("--shape"));
  dialog.showModal();
  changed();
}

function show() {
  showOverlay(part(".picture"), site, drawn, corners.length ? [path(`M${corners.join("L")}`, `${kind} new`), dots(corners, "corners")] : []);
  press(part(".kinds"), kind);
  part(".hint").textContent = HINTS[kind] + (kind !== "masks" && site[kind].length ? " To redraw one, give the new one its name." : "");
  part(".undo").disabled = !corners.length;
  part(".finish").disabled = kind === "lines" || corners.length < 3;
}

function row(kind, shape) {
  const [item, remove] = [element("li"), element("button", "Remove")];
  const input = Object.assign(element(shape.name === undefined ? "span" : "input"), { value: shape.name, ariaLabel: "Name" });
  input.oninput = () => {
    shape.name = input.value;
    check();
  };
  remove.onclick = () => {
    drawn[kind] = drawn[kind].filter((other) => other !== shape);
    changed();
  };
  item.append(element("span", kind.slice(0, -1), "quiet"), input, remove);
  return item;
}

function changed() {
  part(".drawn").replaceChildren(...KINDS.flatMap((kind) => drawn[kind].map((shape) => row(kind, shape))));
  check();
}

// No text is handed out that the server has not passed.
async function check() {
  const own = ++turn;
  storage.setItem(storageKey(site), JSON.stringify(drawn));
  show();
  part("textarea").value = "";
  Object.assign(part(".copy"), { disabled: true, textContent: "Copy" });
  const { toml = "", notes = [], stored_names: names, problem } = await send(`shapes/${site.number}`, drawn).catch((error) => ({ problem: why(error) }));
  storedNames = names ?? storedNames;
  if (own !== turn) return;
  say(part(".problem"), problem);
  say(part(".notes"), notes.join("\n"));
  part("textarea").value = toml;
  part(".copy").disabled = !toml;
}

function finish() {
  if (corners.length < 3) return;
  // A deleted line's name would bring its totals along.
  const taken = [...[...site[kind], ...drawn[kind]].map((shape) => shape.name), ...(storedNames[kind] ?? [])];
  let number = 1;
  while (taken.includes(`${kind.slice(0, -1)} ${number}`)) number++;
  const named = kind === "masks" ? {} : { name: `${kind.slice(0, -1)} ${number}` };
  drawn[kind].push(kind === "lines" ? { ...named, points: corners.slice(0, 2), inside: corners[2] } : { ...named, polygon: corners });
  corners = [];
  changed();
}

part(".picture").onclick = (event) => {
  const box = event.currentTarget.getBoundingClientRect();
  const place = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  const isNear = (corner) => corner && Math.hypot((corner[0] - place[0]) * box.width, (corner[1] - place[1]) * box.height) <= Math.max(REACH_PX, REACH * box.width);
  if (kind !== "lines" && isNear(corners[0])) return finish();
  if (kind === "lines" || !isNear(corners.at(-1))) corners.push(place.map(snapped));
  if (kind === "lines") finish();
  show();
};
for (const button of part(".kinds").children) {
  button.onclick = () => {
    finish();
    [kind, corners] = [button.value, []];
    show();
  };
}
part(".undo").onclick = () => {
  corners.pop();
  show();
};
part(".finish").onclick = finish;
part(".copy").onclick = () => {
  // navigator.clipboard is missing on plain HTTP, which is how a site's network serves this.
  part("textarea").select();
  if (document.execCommand("copy")) part(".copy").textContent = "Copied";
};
part(".done").onclick = () => dialog.close();
dialog.onclose = finish;
