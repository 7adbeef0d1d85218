// Names reach the page only through textContent, so they stay text.
import { Sheet, hasDraft } from "./sheet.js";
import { Viewer } from "./viewer.js";

const STATES = { suggested: "suggested, not saved", imported: "from your other labels, not saved", accepted: "saved" };

const part = (id) => document.getElementById(id);
const viewer = new Viewer(document.querySelector("canvas"), click, removeInBox);
let folder = { pictures: [], classes: [], colours: [] };
let number = 0;
// Null while a picture is loaded or saved, so that nothing can be changed or accepted unseen.
let sheet = null;
let className = null;
let isHidden = false;
let turn = 0;

async function ask(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (response?.ok) return response;
  if (!response) throw new Error("edgecount does not answer. Your changes stay in this browser; start 'edgecount label' again.");
  if (response.status === 401) location.reload();
  const fallback = { error: `edgecount answered ${response.status}; reload the page` };
  throw new Error((await response.json().catch(() => fallback)).error);
}

const askJson = async (address, options) => (await ask(address, options)).json();
const colourOf = (name) => folder.colours[folder.classes.indexOf(name) % folder.colours.length];

function complain(error) {
  part("problem").textContent = error?.message ?? "";
  part("problem").hidden = !error;
}

function classButton(name) {
  const [button, dot] = ["button", "i"].map((tag) => document.createElement(tag));
  dot.style.background = colourOf(name);
  button.append(dot, `${name}: ${sheet?.marks.filter((mark) => mark.name === name).length ?? "–"}`);
  button.ariaPressed = name === className;
  button.onclick = () => choose(name);
  return button;
}

function show() {
  const accepted = folder.pictures.filter((picture) => picture.accepted).length;
  const total = folder.pictures.length;
  part("progress").textContent = `${accepted} of ${total} accepted${accepted === total ? ": all done" : ""}`;
  document.querySelector("progress").value = accepted / (total || 1);
  folder.pictures.forEach((picture, index) => {
    const option = (part("pictures").options[index] ??= new Option());
    option.textContent = `${hasDraft(picture.key) ? "✎" : picture.accepted ? "✓" : "○"} ${picture.name}`;
  });
  part("pictures").selectedIndex = number;
  part("state").textContent = !sheet ? "…" : sheet.isChanged ? "changed, not saved" : STATES[sheet.origin];
  part("state").classList.toggle("accepted", sheet?.origin === "accepted" && !sheet.isChanged);
  part("classes").replaceChildren(...folder.classes.map(classButton));
  part("accept").disabled = part("clear").disabled = !sheet || isHidden;
  part("undo").disabled = !sheet?.canUndo;
  part("redo").disabled = !sheet?.canRedo;
  part("previous").disabled = number === 0;
  part("next").disabled = number === total - 1;
  part("hide").ariaPressed = isHidden;
  if (sheet) viewer.showPoints(isHidden ? [] : sheet.marks.map((mark) => ({ ...mark, colour: colourOf(mark.name) })));
}

function choose(name) {
  if (!name) return;
  folder.classes = [...new Set([...folder.classes, name])];
  className = name;
  show();
}

async function open(index) {
  const [picture, own] = [folder.pictures[index], ++turn];
  [number, sheet, isHidden] = [index, null, false];
  history.replaceState(null, "", `#${picture.key}`);
  viewer.showPicture(null);
  complain(null);
  show();
  try {
    const decoded = async () => createImageBitmap(await (await ask(`pictures/${picture.key}.jpg`)).blob());
    const [labels, image] = await Promise.all([askJson(`labels/${picture.key}`), decoded()]);
    if (own !== turn) return;
    sheet = new Sheet(picture.key, labels);
    picture.accepted = labels.origin === "accepted";
    folder.classes = [...new Set([...folder.classes, ...sheet.marks.map((mark) => mark.name)])];
    viewer.showPicture(image, labels.size);
    show();
    // The server then has its suggestions ready.
    if (folder.pictures[index + 1]) ask(`labels/${folder.pictures[index + 1].key}`).catch(() => {});
  } catch (error) {
    if (own === turn) complain(error);
  }
}

async function accept() {
  const [saving, picture, own] = [sheet, folder.pictures[number], turn];
  sheet = null;
  show();
  try {
    const body = JSON.stringify({ marks: saving.marks, version: saving.version });
    const labels = await askJson(`labels/${saving.key}`, { method: "PUT", body });
    saving.dropDraft();
    picture.accepted = true;
    if (own !== turn) return show();
    const order = folder.pictures.map((_, step) => (number + 1 + step) % folder.pictures.length);
    const next = order.find((index) => !folder.pictures[index].accepted) ?? number + 1;
    if (folder.pictures[next]) return open(next);
    sheet = new Sheet(saving.key, labels);
    complain(null);
  } catch (error) {
    if (own === turn) sheet = saving;
    complain(new Error(`${picture.name} is not saved: ${error.message}`));
  }
  show();
}

function edit(change) {
  if (!sheet || isHidden) return;
  try {
    change();
  } catch (error) {
    complain(new Error(`This browser cannot keep your changes; accept them before you leave. (${error.name})`));
  }
  show();
}

function click([x, y], reach, alwaysAdds) {
  edit(() => {
    const distance = (mark) => Math.hypot(mark.x - x, mark.y - y);
    const [nearest] = sheet.marks.filter((mark) => distance(mark) <= reach).sort((a, b) => distance(a) - distance(b));
    const isInside = x >= 0 && y >= 0 && x <= sheet.size[0] && y <= sheet.size[1];
    if (nearest && !alwaysAdds) sheet.change(sheet.marks.filter((mark) => mark !== nearest));
    else if (isInside) sheet.change([...sheet.marks, { x, y, name: className }]);
  });
}

function removeInBox([x0, y0], [x1, y1]) {
  edit(() => sheet.change(sheet.marks.filter(({ x, y }) => (x - x0) * (x - x1) > 0 || (y - y0) * (y - y1) > 0)));
}

const ACTIONS = {
  accept,
  previous: () => open(number - 1),
  next: () => open(number + 1),
  undo: () => edit(() => sheet.undo()),
  redo: () => edit(() => sheet.redo()),
  clear: () => edit(() => sheet.change([])),
  hide: () => {
    isHidden = !isHidden;
    show();
  },
  in: () => viewer.zoomBy(1.5),
  out: () => viewer.zoomBy(1 / 1.5),
  fit: () => viewer.fit(),
};
const KEYS = {
  ...{ enter: "accept", arrowleft: "previous", a: "previous", arrowright: "next", d: "next" },
  ...{ z: "undo", y: "redo", h: "hide", "+": "in", "=": "in", "-": "out", 0: "fit" },
};

for (const [id, action] of Object.entries(ACTIONS)) part(id).onclick = action;
// Or Enter would press the button that was clicked last.
addEventListener("pointerup", (event) => event.target.closest?.("button, canvas") && document.activeElement.blur());
part("pictures").onchange = (event) => {
  open(event.target.selectedIndex);
  event.target.blur();
};
part("new-class").onsubmit = (event) => {
  event.preventDefault();
  const input = event.target.firstElementChild;
  choose(input.value.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " "));
  input.value = "";
  input.blur();
};
addEventListener("keydown", (event) => {
  const [key, hasControl] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
  const isOthers = event.target.matches(key === "enter" ? "input, select, button" : "input, select");
  if (isOthers || event.altKey || (hasControl && key !== "z" && key !== "y")) return;
  if (/^[1-9]$/.test(key)) return choose(folder.classes[key - 1]);
  // A key that is held down must not accept pictures unseen.
  if (!Object.hasOwn(KEYS, key) || (event.repeat && key === "enter")) return;
  event.preventDefault();
  part(key === "z" && event.shiftKey ? "redo" : KEYS[key]).click();
});

try {
  folder = await askJson("folder");
  className = folder.classes[0];
  const places = [(picture) => `#${picture.key}` === location.hash, (picture) => !picture.accepted];
  open(places.map((isIt) => folder.pictures.findIndex(isIt)).find((index) => index >= 0) ?? 0);
} catch (error) {
  complain(error);
}
